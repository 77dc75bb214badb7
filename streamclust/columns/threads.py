"""Work on other threads."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


def on_a_thread[T](work: Callable[[], T]) -> Future[T]:
    """Start `work` on a daemon thread. Unlike an executor's thread, it never delays an exit."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer


def on_every_core[Task, T](work: Callable[[Task], T], tasks: Sequence[Task]) -> list[T]:
    """The result of `work` for each task, in order, computed by a thread for each core."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, tasks))
