import json
import shutil

import numpy as np
import pytest

from goldrun.checks.goldens.approved import approvals_of, approved_goldens
from goldrun.checks.goldens.approving import approve, propose
from goldrun.schemas.config.root import ApprovedGolden
from goldrun.schemas.errors import InputError
from goldrun.store.layout import new_run_id
from tests.project import MLP, WEIGHTS, table

APPROVED = {"golden": {"kind": "approved"}}


@pytest.mark.slow
def test_the_life_of_approved_goldens(served):
    first = served.run(**APPROVED)
    assert (first.exit_code, f"goldrun approve {first.run_id}" in first.cases[0].reason) == (2, True)
    done = served.call("approve", "latest", "--store", "store", "--by", "ci", "--reason", "the release")
    assert (done.exit_code, "first goldens: 3 tensors" in done.stdout) == (0, True)

    served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.5)})
    second, key = served.run(**APPROVED), ("net", first.cases[0].case_id)
    assert {row["tensor"]: row["status"] for row in table(second, "tensors")} == {
        "hidden": "passed",
        "active": "passed",
        "y": "failed",
    }
    assert any("The model has changed" in note and "since ci approved" in note for note in second.cases[0].notes)
    preview = served.call("approve", second.run_id, "--store", "store", "--dry-run").stdout
    assert all(words in preview for words in ("1 of 3 tensors change: y by 0.5", "model has changed", "it failed"))
    assert len(approvals_of(served.store, *key)) == 1

    approve(served.store, propose(served.store, second.run_id, ()), "me", None)
    new, old = approvals_of(served.store, *key)
    record = json.loads((old.folder(served.store) / "approval.json").read_bytes())
    assert (record["approved_by"], record["reason"], record["run_id"]) == ("ci", "the release", first.run_id)

    def goldens(run_id=None, inputs=new.inputs_hash, **pinned):
        config = ApprovedGolden(kind="approved", **pinned)
        return approved_goldens(config, served.store, key, run_id or new_run_id(), new.model_hash, inputs)

    assert (goldens().digest, goldens().notes) == (new.tensors_hash, ())
    assert goldens(second.run_id).digest == goldens(run=first.run_id).digest == old.tensors_hash
    assert "for other inputs" in goldens(inputs="other").problem

    shutil.rmtree(second.artifacts)
    with pytest.raises(InputError, match="have been freed"):
        propose(served.store, second.run_id, ())
    assert served.run(**APPROVED).passed
    np.save(goldens().folder / "0" / "y.npy", np.zeros((1, 6), np.float32))
    with pytest.raises(InputError, match="altered after it was approved"):
        goldens()
