// Made by `writeguard init opencode`, which replaces it. It does nothing where writeguard isn't installed.
import { spawnSync } from "node:child_process"

export const Writeguard = async ({ directory }) => {
  let first // One process has many sessions, and each after the first is an owner under it.
  const parents = new Map() // A subagent's session has a parent.
  const rootOf = (session) => (parents.has(session) ? rootOf(parents.get(session)) : session)
  const notedProgram = () =>
    spawnSync("git", ["-C", directory, "config", "--local", "writeguard.program"], { encoding: "utf8" }).stdout?.trim()

  // It waits for the hook, since opencode doesn't wait for an event's handlers before it exits.
  const send = (event, session, more) => {
    first ??= session
    const input = { hook_event_name: event, session_id: first, cwd: directory, ...more }
    if (session !== first) Object.assign(input, { agent_id: session, root_session_id: rootOf(session) })
    const noted = notedProgram()
    const options = { input: JSON.stringify(input), encoding: "utf8", timeout: 60000 }
    return { noted, ...spawnSync(noted || "writeguard-hook", ARGUMENTS, options) }
  }
  const call = (input, args) => ({ tool_name: input.tool, tool_input: args, tool_use_id: input.callID })

  return {
    "chat.message": async (input) => void send("chat.message", input.sessionID),
    "tool.execute.before": async (input, output) => {
      const result = send("tool.execute.before", input.sessionID, call(input, output.args))
      if (result.status === 2) throw new Error(result.stderr.trim())
      if (result.error?.code === "ETIMEDOUT") throw new Error("writeguard didn't answer. Try again.")
      if (result.noted && result.status !== 0 && !READING_TOOLS.includes(input.tool)) throw new Error(MEND)
    },
    "tool.execute.after": async (input, output) => {
      const more = { ...call(input, input.args), tool_response: { exit: output?.metadata?.exit } }
      const { stdout } = send("tool.execute.after", input.sessionID, more)
      if (!stdout) return
      const text = JSON.parse(stdout).hookSpecificOutput.additionalContext
      if (typeof output?.output === "string") output.output += `\n\n${text}`
      else output?.content?.push({ type: "text", text })
    },
    event: async ({ event }) => {
      const { id, parentID } = event.properties?.info ?? {}
      if (event.type === "session.created" && parentID) parents.set(id, parentID)
      if (event.type === "session.idle") send("session.idle", event.properties.sessionID)
    },
    dispose: async () => void (first && send("dispose", first)),
  }
}
