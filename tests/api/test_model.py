from ..support import model


def test_the_guard_behaves_as_a_naive_list_of_locks():
    model.run(model.Machine)
