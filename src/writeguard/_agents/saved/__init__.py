"""Saved work: a copy of each uncommitted file, who changed it, and what has been undone.

`watch` looks at a checkout before and after each tool call, and brings its `record` up to date. `refusals` judges a
call by that record, `notices` tells agents what was undone, and `restore` brings it back.
"""
