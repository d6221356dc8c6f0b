"""Packages that users add to the locked environment."""

import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.sandbox.additions import requirements_in


def test_lists_as_people_type_them():
    typed = "Torch >= 2.4, <3  catboost==1.2.8,shap[plots];\nshap[plots] "
    assert requirements_in(typed) == ("catboost==1.2.8", "shap[plots]", "torch>=2.4,<3")


@pytest.mark.parametrize("typed", ["-r other.txt", "./wheel", "torch --pre", "name @ file:///x", "torch=2"])
def test_what_cannot_be_locked_is_refused(typed):
    with pytest.raises(Outage, match="is not a package's name"):
        Bench(data="starter", packages=typed)


def test_an_added_package_is_installed_and_recorded(monkeypatch):
    plain = Bench(data="starter").suites["modeling"].identity()
    with Bench(data="starter", packages="tabulate==0.9.0 pandas") as bench:
        identity = bench.suites["modeling"].identity()
        assert identity["packages"] == "tabulate==0.9.0"
        assert identity["environment"] != plain["environment"]
        with bench.episode(bench.tasks("modeling")[0]) as episode:
            assert "tabulate" in episode.tools[0].description
            assert episode.call("bash", command="python -c 'import tabulate as t; print(t.__version__)'") == "0.9.0\n"
    monkeypatch.setattr("pytest_dsbench.sandbox.additions.uv", None)
    assert Bench(data="starter", packages="pandas,tabulate==0.9.0").suites["modeling"].identity() == identity


def test_a_clash_with_the_lock_stops_the_run_before_any_task():
    with Bench(data="starter", packages="numpy<1.20") as bench, pytest.raises(Outage, match="cannot be added"):
        bench.prepare(bench.tasks("modeling"))


def test_a_tasks_own_packages_are_its_whole_environment_and_can_be_locked(own_task, project):
    own_task("id,y\n1,5\n2,7\n", name="plain", metric="rmse", baseline=2)
    data = own_task("id,y\n1,5\n2,7\n", metric="rmse", baseline=2, packages="[tabulate==0.9.0]").parents[2]
    with Bench(data=data) as bench:
        identity = bench.suites["modeling"].identity()
        mine, plain = bench.tasks("modeling")
        assert [layer.name for layer in bench.suites["modeling"].workspace(plain).layers] == ["modeling-base"]
        with bench.episode(mine) as episode:
            assert "`python` has tabulate==0.9.0." in episode.tools[0].description
            assert "No module named 'pandas'" in episode.call("bash", command="python -c 'import tabulate, pandas'")
    assert project.dsbench("lock", data).code == 0
    [lock] = (data / "data_modeling" / "locks").iterdir()
    assert Bench(data=data).suites["modeling"].identity() == identity
    lock.write_text(lock.read_text().replace("0.9.0", "0.8.10"))
    assert Bench(data=data).suites["modeling"].identity()["environment"] != identity["environment"]
