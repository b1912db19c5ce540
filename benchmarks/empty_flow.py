"""The least that a Prefect flow run can cost."""

from prefect import flow


@flow
def empty() -> None:
    pass


if __name__ == "__main__":
    empty()
