import os
import socket
import subprocess
import time

os.environ.update(KERAS_BACKEND="stoker", STOKER_DEVICE="cpu")

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    """The configuration file of a cluster of one node, on loopback."""
    folder, node = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
KillOnBadExit=1
NodeName={node} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes={node} Default=YES
""")
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    files = {"key-file": "munge.key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
    munge = " ".join(f"--{option}={folder / name}" for option, name in files.items())
    commands = [f"munged --foreground --force {munge}", "slurmctld -D", "slurmd -D"]
    with open(folder / "log", "w") as log:
        daemons = [subprocess.Popen(c.split(), env=environment, stdout=log, stderr=log) for c in commands]
    try:
        deadline = time.monotonic() + 60
        while b"idle" not in subprocess.run(["sinfo"], env=environment, capture_output=True).stdout:
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.5)
        yield environment["SLURM_CONF"]
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
