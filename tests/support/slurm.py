"""A one-node Slurm cluster on loopback, from the machine's slurmctld, slurmd and munged."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.running import wait_for

PATH = f"{os.environ['PATH']}:/usr/sbin"
IS_INSTALLED = all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged", "sbatch"))

# The node claims more than the machine has, so that several jobs run at once. Its GPU is only a number.
_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=cpu Nodes=localhost Default=YES
PartitionName=gpu Nodes=localhost
"""


@dataclass
class Cluster:
    env: dict

    def ask(self, *command):
        return subprocess.run(command, env={**os.environ, **self.env}, capture_output=True, text=True).stdout.strip()

    def wait_until_idle(self):
        wait_for(lambda: not self.ask("squeue", "--noheader"))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def start():
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as daemons:
        folder = Path(name)
        for part in ("state", "spool"):
            (folder / part).mkdir()
        ports = [_free_port(), _free_port()]
        (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, user=getpass.getuser(), ports=ports))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        cluster = Cluster({"SLURM_CONF": str(folder / "slurm.conf")})

        def launch(*command):
            # Slurm listens on the address of the host's name, so the daemons get a name that is loopback.
            rename = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
            is_loopback = socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
            log = daemons.enter_context((folder / f"{command[0]}.log").open("w"))
            env = {**os.environ, **cluster.env, "PATH": PATH}
            daemon = subprocess.Popen([*([] if is_loopback else rename), *command], env=env, stdout=log, stderr=log)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)

        places = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        launch("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *places)
        wait_for((folder / "munge.socket").exists, 30)
        launch("slurmctld", "-D")
        launch("slurmd", "-D", "-N", "localhost")
        try:
            wait_for(lambda: cluster.ask("sinfo", "--noheader", "--format=%T") == "idle", 60)
        except AssertionError:
            raise AssertionError("\n".join(log.read_text() for log in folder.glob("*.log"))) from None
        try:
            yield cluster
        finally:
            cluster.ask("scancel", "--me")
            cluster.wait_until_idle()
