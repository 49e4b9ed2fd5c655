# SPDX-License-Identifier: BSD-3-Clause
"""What the user of an MPI could choose instead of Laneway."""

from collections.abc import Iterator
from pathlib import Path

from .command import die, say
from .jobs import Contender, Job, conda_prefix, laneway

# Open MPI passes UCX over on a machine with no RDMA device unless it is told otherwise.
OVER_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_osc": "ucx,sm",
}
OVER_UCC = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}


def preloading(ucx: Path) -> dict[str, str]:
    found = [*ucx.glob("lib*/libucp.so.0"), *ucx.glob("lib/*/libucp.so.0")]
    if not found:
        die(f"there is no libucp.so.0 under {ucx}")
    names = ("libucs.so.0", "libucm.so.0", "libuct.so.0", "libucp.so.0")
    return {"LD_PRELOAD": ":".join(str(found[0].with_name(name)) for name in names)}


def over_ucx(job: Job, ucx: Path | None) -> Contender:
    settings = OVER_UCX if job.mpi.startswith("openmpi") else {}
    if job.mpi.endswith("5"):
        if job.mpi == "mpich5":
            settings = {"MPIR_CVAR_NOLOCAL": "1"}  # or it keeps a node's messages to itself
        return Contender("UCX", settings=settings, home=conda_prefix(job.mpi))
    home = ucx.resolve() if ucx else conda_prefix("openmpi5")
    return Contender("UCX", settings=settings | preloading(home), home=home)


def over_ucc() -> Contender:
    return Contender("UCC", settings=OVER_UCX | OVER_UCC, home=conda_prefix("openmpi5"))


def on_its_own(job: Job) -> Contender:
    if job.mpi.startswith("mpich"):
        return Contender("MPICH")
    old = job.mpi == "openmpi"
    settings = {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp" if job.tcp else "self,vader" if old else "self,sm",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_osc": "pt2pt" if job.tcp and old else "^ucx",
    }
    return Contender("Open MPI", settings=settings)


def contenders(job: Job, prefix: Path, only: str | None, ucx: Path | None) -> list[Contender]:
    """Laneway, and then the peers."""
    if ucx and job.mpi.endswith("5"):
        die(f"--ucx is for Debian's MPIs; {job.mpi} comes with its UCX")
    peers = {"ucc": over_ucc} if job.mpi == "openmpi5" else {}
    peers["ucx"] = lambda: over_ucx(job, ucx)
    if not (job.mpi == "mpich5" and job.tcp):  # there, its own choice is that same UCX
        peers["own"] = lambda: on_its_own(job)
    if only and only not in peers:
        die(f"the peers of {job} are: {' '.join(peers)}")
    field = [laneway(prefix), *(make() for name, make in peers.items() if only in (None, name))]
    for contender in field:
        if contender.home:
            say(f"{contender.name} is in {contender.home}")
    return field


def in_turn(field: list[Contender], rounds: int) -> Iterator[Contender]:
    """Taking turns spreads the machine's slow spells, and its placements, over all of them."""
    for count in range(1, rounds + 1):
        say(f"round {count} of {rounds}")
        yield from field
