from tests.board.fixtures import home, problem, store  # noqa: F401
