import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import gonogo
from gonogo.report import wording
from gonogo.results import record
from gonogo.results.rounds import median_interval
from gonogo.results.run import save_tables


def stored(folder, cases, study="toy", cores=4):
    """A record with made-up samples: `cases` maps (impl, placement) to them, or to None for a wrong case."""
    path = folder / f"{study}.jsonl"
    machine = {"cpu": "a CPU", "cores": cores, "gpu": "a GPU"}
    ceilings = {"gpu_memory_gbs": 100, "upload_gbs": 1}
    record.create(path, {"study": study, "date": "", "machine": machine, "ceilings": ceilings})
    for (impl, placement), samples in cases.items():
        subject = {"case": f"{impl}/{placement}", "workload": "w", "impl": impl, "placement": placement}
        subject |= {"dtype": "float64", "params": "n=8", "bytes": 10**5, "upload_bytes": 5000 * (placement == "host")}
        outcome = {"status": "ok", "samples_us": samples} if samples else {"status": "wrong", "reason": "error 1"}
        record.append(path, record.ending(subject, **outcome))
    return path


@pytest.mark.parametrize("count", [6, 7, 9, 30, 101, 300])
def test_the_interval_is_the_narrowest_with_95_percent(count):
    median, low, high = median_interval(range(count))
    assert (median, low + high) == ((count - 1) / 2, count - 1)
    assert 1 - 2 * binom.cdf(low, count, 0.5) >= 0.95 > 1 - 2 * binom.cdf(low + 1, count, 0.5)


@pytest.mark.parametrize(
    ("gpu", "expected"), [([10] * 6, "GO"), ([60] * 6, "NO-GO"), ([40] * 5 + [55], "UNCLEAR"), ([50] * 6, "UNCLEAR")]
)
def test_a_verdict_needs_the_whole_interval(tmp_path, gpu, expected):
    stored(tmp_path, {("scipy", "cpu"): [100] * 6, ("gonogo", "host"): gpu})
    assert gonogo.load(tmp_path).verdicts.verdict.tolist() == [expected]


def test_a_verdict_is_between_the_fastest_correct_cases(tmp_path):
    cases = {("scipy", "cpu"): [400] * 6, ("scipy_serial", "cpu"): [100] * 6, ("gonogo", "host"): None}
    stored(
        tmp_path, cases | {("vendor", "host"): [20] * 6, ("cupy", "host"): [200] * 6, ("gonogo", "resident"): [2] * 6}
    )
    run = gonogo.load(tmp_path)
    host, resident = run.verdicts.itertuples()
    assert (host.speedup, host.plain_speedup, host.cpu_impl, host.gpu_impl) == (5, 0.5, "scipy_serial", "vendor")
    assert (resident.speedup, resident.cpu_cores, np.isnan(resident.plain_speedup)) == (50, 4, True)
    assert gonogo.load(tmp_path, threshold=10).verdicts.verdict.tolist() == ["NO-GO", "GO"]
    assert run.timings.ceiling_share.tolist()[3:] == [5 / 20, 5 / 200, 1 / 2]  # PCIe bounds one, memory the other


def test_a_noisy_rival_that_may_be_fastest_takes_the_go_away(tmp_path):
    stored(tmp_path, {("a", "cpu"): [100] * 6, ("b", "cpu"): [30] + [110] * 5, ("gonogo", "host"): [20] * 6})
    assert gonogo.load(tmp_path).verdicts.verdict.tolist() == ["UNCLEAR"]


def test_a_recurring_set_up_is_charged_to_both_sides(tmp_path):
    path = stored(tmp_path, {("cpu", "cpu"): [100] * 6, ("gonogo", "host"): [10] * 6})
    for entry, set_up in zip(record.read(path).cases.values(), (200, 900), strict=True):
        record.append(path, entry | {"rebuild_every": 10, "setup_samples_us": [set_up] * 6})
    run = gonogo.load(tmp_path)
    assert run.verdicts[["verdict", "speedup"]].to_numpy().tolist() == [["NO-GO", 1.2]]
    assert run.timings.median_us.tolist() == [100, 10]


def test_a_verdict_never_crosses_files(tmp_path):
    stored(tmp_path, {("scipy", "cpu"): [100] * 6}, "one")
    stored(tmp_path, {("gonogo", "host"): [1] * 6}, "two")
    assert gonogo.load(tmp_path).verdicts.empty


def test_the_tables_have_their_promised_columns(tmp_path):
    stored(tmp_path, {("scipy", "cpu"): [100] * 6})
    save_tables(gonogo.load(tmp_path), tmp_path)
    assert (
        (tmp_path / "timings.csv")
        .read_text()
        .startswith(
            "case,study,workload,impl,placement,dtype,params,upstream,status,reason,median_us,low_us,high_us,gpu_us,"
            "setup_us,samples,error,tolerance,flops,bytes,ceiling_share"
        )
    )
    assert (
        (tmp_path / "verdicts.csv")
        .read_text()
        .startswith(
            "study,workload,placement,dtype,params,verdict,speedup,low,high,threshold,plain_speedup,cpu_impl,cpu_cores,gpu_impl"
        )
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ("[1]\n", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade")],
)
def test_a_foreign_file_is_named(tmp_path, content, message):
    (tmp_path / "toy.jsonl").write_text(content)
    with pytest.raises(ValueError, match=f"toy.jsonl.*{message}"):
        gonogo.load(tmp_path)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("NO-GO UNCLEAR GO", "GO from n = 256"),
        ("GO GO GO", "GO at every size measured"),
        ("GO NO-GO GO", "GO only at n = 64, n = 256"),
        ("NO-GO UNCLEAR NO-GO", "never a clear GO"),
    ],
)
def test_a_crossover_claims_no_more_than_its_verdicts(verdicts, expected):
    line = pd.DataFrame({"size": [64, 128, 256], "size_name": "n", "size_unit_bytes": 0, "verdict": verdicts.split()})
    assert wording.crossover(line) == expected
