"""`helpers.train` as a program: the folder, the steps, and when to send itself which signal."""

import itertools
import logging
import os
import signal
import sys
import time

import numpy as np

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.callbacks.agent import Agent, summary_after
from tests.training.helpers import play


def kill_within_upload(number):
    """Once a part of that checkpoint's data has gone to the server."""
    import s3fs

    put, calls = s3fs.S3FileSystem._put_file, itertools.count(1)

    async def put_or_die(files, source, path, **options):
        if ".data-" in path and next(calls) == number:
            bucket, key, _ = files.split_path(path)
            await files._call_s3("create_multipart_upload", Bucket=bucket, Key=key)
            os.kill(os.getpid(), signal.SIGKILL)
        return await put(files, source, path, **options)

    s3fs.S3FileSystem._put_file = put_or_die


def main(folder, num_steps, fault="none", when="0"):
    if fault == "kill":
        kill_within_upload(int(when))
    logging.basicConfig()
    saved = {"weight": np.zeros(()), "ballast": np.zeros(10**6), "agent": (agent := Agent())}
    with tfm.Run(folder, int(num_steps), save=saved, report_every=5, save_every=10) as run:
        env = run.record(Corridor())
        print("starts at", run.step, flush=True)
        for step in run:
            saved["weight"] = saved["weight"] + 1
            play(env, int(saved["weight"]))
            agent.step()
            run.log(loss=saved["weight"])
            print("printed", step)
            logging.warning("logged %d", step)
            if fault == "term" and step == int(when):
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.12)
    assert agent.summary() == summary_after(run.step // 5)


if __name__ == "__main__":
    main(*sys.argv[1:])
