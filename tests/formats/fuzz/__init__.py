"""A seeded fuzzer of the readers. `test_fuzz.py` runs its first cases, and this any number:

    NUMBA_BOUNDSCHECK=1 python -m tests.formats.fuzz SECONDS

A case is a function of a random generator. It makes records, reads them, and asserts.
"""

import random

from tests.formats.fuzz import files, logs, objects, tables

CASES = {
    case.__name__: case
    for case in (
        objects.json_values,
        objects.json_documents,
        objects.broken_json_documents,
        tables.written_tables,
        tables.damaged_tables,
        logs.access_logs,
        logs.template_logs,
        files.damaged_values,
        files.damaged_files,
        files.damaged_beginnings,
        files.oversized_records,
    )
}


def run_case(name, seed):
    """Returns how many records it tried."""
    return CASES[name](random.Random(f"{name} {seed}"))
