"""The audit and related commands, and the itemset miner against mlxtend's FP-growth."""

from benchmarks.harness import BenchmarkRunner

# Both miners read one sparse matrix of the full-size train split: question tokens and the answer.
_WRITE_MATRIX_CODE = """
import numpy as np, vqadata as vd
from scipy import sparse
from vqadata.bias.audit_context import AuditContext
from vqadata.bias.shortcuts.transactions import ItemVocabulary
context = AuditContext(vd.load({source!r}))
is_train = context.mask_split("train")
encoded = ItemVocabulary(context, is_train, 1).encode_rows(is_train)
starts, items, _ = encoded.transactions
matrix = sparse.csr_array((np.ones(len(items), bool), items, starts))
sparse.save_npz({path!r}, matrix[encoded.row_to_transaction])
"""
_READ_MATRIX_SETUP = """
import math
import numpy as np
from scipy import sparse
matrix = sparse.csr_array(sparse.load_npz({path!r}))
row_count = matrix.shape[0]
min_support = math.ceil(2.1e-5 * row_count)
"""
_MINER_SETUP = "from vqadata.bias.shortcuts.itemsets import Transactions, mine_frequent_itemsets\n"
_MINER_CODE = """
weights = np.ones(row_count, np.intp)
transactions = Transactions(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32), weights)
batches = list(mine_frequent_itemsets(transactions, min_support, 5))
support = np.concatenate([batch.support for batch in batches])
print(len(support), support.sum())
"""
# mlxtend receives only the frequent columns, which saves it memory and time.
_MLXTEND_SETUP = """
import pandas as pd
from mlxtend.frequent_patterns import fpgrowth
frequent = matrix[:, np.flatnonzero(matrix.sum(axis=0) >= min_support)]
frame = pd.DataFrame.sparse.from_spmatrix(sparse.csc_matrix(frequent, dtype=np.int8)).astype("Sparse[bool]")
"""
_MLXTEND_CODE = """
itemsets = fpgrowth(frame, min_support=(min_support - 0.5) / row_count, max_len=5)
print(len(itemsets), int((itemsets["support"] * row_count).round().sum()))
"""


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_audit(bench)
    bench.time_step("split counterexamples")
    command = "compare {source} {source} --only priors,leakage"
    bench.time_command(
        "compare --only priors,leakage", command, "vd.compare(source, source, only='priors,leakage')"
    )
    _measure_itemset_mining(bench)


def _measure_audit(bench: BenchmarkRunner) -> None:
    code = "vd.audit(source).save(out + '.html')"
    timing = bench.time_command("audit", "audit {source} --html {out}.html", code)["full"]
    bench.check_speedup("The whole `audit`", timing, "`json.load`", bench.json_load_timing, 1 / 4)
    bench.check_memory("The whole `audit`", timing, max_bytes=4e9)
    report_path = bench.output_path.with_suffix(".html")
    priors_timing = bench.time_cli("audit", bench.ensure_dataset("full"), "--only", "priors")
    bench.time_cli("audit", bench.ensure_dataset("full"), "--html", report_path)
    megabytes = report_path.stat().st_size / 1e6
    bench.record_result("The report at full size", f"{megabytes:.2f} MB", "under 5 MB", megabytes < 5)
    if bench.ten_times:
        source = bench.ensure_dataset("tenfold")
        tenfold = bench.time_cli("audit", source, "--only", "priors")
        bench.check_scaling("`audit --only priors`", priors_timing, tenfold)
        tenfold = bench.time_cli("audit", source, "--html", report_path)
        bench.check_scaling("The whole `audit`", timing, tenfold, max_bytes=12e9)


def _measure_itemset_mining(bench: BenchmarkRunner) -> None:
    path = str(bench.scratch_directory / "transactions.npz")
    bench.time_python(_WRITE_MATRIX_CODE.format(source=str(bench.ensure_dataset("full")), path=path))
    setup = _READ_MATRIX_SETUP.format(path=path)
    timing = bench.time_python(_MINER_CODE, setup + _MINER_SETUP)
    reference = bench.time_python(_MLXTEND_CODE, setup + _MLXTEND_SETUP)
    bench.check_speedup("Mining itemsets", timing, "mlxtend's FP-growth", reference, 5)
    actual, expected = timing.stdout.split()[:2], reference.stdout.split()[:2]
    measured = f"{int(actual[0]):,}, with a total support of {int(actual[1]):,}"
    bench.record_result("Frequent itemsets", measured, "the same as mlxtend", actual == expected)
