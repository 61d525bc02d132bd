"""A simulation study on a Dask cluster. It needs `pip install "pmbandit[dask]"`.

This starts two workers on this machine. For a real cluster, pass its address to `Client`.
"""

from dask.distributed import Client, LocalCluster

import pmbandit as pmb

if __name__ == "__main__":  # the workers import this file
    arms, bed = pmb.beds.factorial_arms(30), pmb.beds.factorial_bed(30)
    agents = {
        "independent arms": pmb.ThompsonSampling(pmb.models.bernoulli(arms)),
        "factorial probit": pmb.ThompsonSampling(pmb.models.probit(arms)),
    }
    study = {"horizon": 400, "runs": 20, "every": 100, "seed": 1}
    local = {"host": "127.0.0.1", "dashboard_address": None}
    # Even without a dashboard, Dask opens a status port, by default on every interface.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **local) as cluster,
        Client(cluster) as client,
    ):
        result = pmb.simulate(agents, bed, executor=client, **study)

    final = result["regret"].isel(round=-1).to_pandas().T
    print(final.agg(["mean", "sem"]).T.round(1))
    same = result["regret"].equals(pmb.simulate(agents, bed, **study)["regret"])
    print("same as without the cluster:", same)
