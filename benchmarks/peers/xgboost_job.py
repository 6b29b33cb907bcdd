"""NVFlare's federated XGBoost on FOLDER/SITE/{train,valid}.csv. benchmarks/real_job.py runs it.

python xgboost_job.py FOLDER ROUNDS
"""

import json
import os
import socket
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from nvflare.app_opt.xgboost.histogram_based_v2.defs import Constant
from nvflare.app_opt.xgboost.histogram_based_v2.fed_controller import XGBFedController

# The recipe's defaults, but for its 16 threads: every site has one, as relayforest's have.
SETTINGS = {"max_depth": 8, "eta": 0.1, "objective": "binary:logistic", "eval_metric": "auc", "tree_method": "hist"}
SETTINGS["nthread"] = 1
SENT, ASKED = Counter(), Counter()


class CountingController(XGBFedController):
    def _process_xgb_request(self, topic, request, fl_ctx):
        site = request[Constant.PARAM_KEY_RANK]
        SENT[site] += len(request.get(Constant.PARAM_KEY_SEND_BUF) or b"")
        ASKED[site] += 1
        return super()._process_xgb_request(topic, request, fl_ctx)

    def stop_controller(self, fl_ctx):
        Path(os.environ["TRAFFIC"]).write_text(json.dumps({"bytes": max(SENT.values()), "rounds": max(ASKED.values())}))
        super().stop_controller(fl_ctx)


def main(folder: Path, n_rounds: int) -> None:
    import xgboost
    import xgboost_job  # NVFlare finds a class by its module's name
    from nvflare.app_opt.xgboost.histogram_based_v2.csv_data_loader import CSVDataLoader
    from nvflare.app_opt.xgboost.recipes import histogram
    from nvflare.recipe import SimEnv, set_per_site_config

    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Its inner server listens on every interface. Run it in a namespace that has only loopback.")
    sites = sorted(path.parent.name for path in folder.glob("*/train.csv"))
    os.environ["TRAFFIC"] = str(traffic := folder / "traffic.json")
    with patch.object(histogram, "XGBFedController", xgboost_job.CountingController):
        recipe = histogram.XGBHorizontalRecipe("peer", len(sites), n_rounds, xgb_params=SETTINGS)
    set_per_site_config(recipe, {site: {"data_loader": CSVDataLoader(str(folder))} for site in sites})
    recipe.execute(SimEnv(clients=sites, workspace_root=str(folder / "workspace")))

    path = max(folder.glob("workspace/**/model.json"), key=os.path.getmtime)
    model, test = xgboost.Booster(model_file=path), xgboost.DMatrix(f"{folder}/test.csv?format=csv&label_column=0")
    accuracy = ((model.predict(test) > 0.5) == test.get_label()).mean()
    found = {"written": path.stat().st_mtime, "accuracy": float(accuracy), "trees": model.num_boosted_rounds()}
    (folder / "result.json").write_text(json.dumps(found | json.loads(traffic.read_text())))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
