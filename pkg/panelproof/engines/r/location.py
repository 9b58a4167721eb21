"""Where R lives, and the command and environment that start it."""

import contextlib
import hashlib
import os
import re
import stat
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from panelproof import extras
from panelproof.engines.r.platforms import Plan, install_plan, this_platform
from panelproof.engines.r.requirements import tested_versions
from panelproof.errors import RUnavailableError

# With many rows, R otherwise spends much of its time on page faults and garbage collection.
_ALLOCATOR = {"hugetlb": 1, "mmap_threshold": 32 << 20, "trim_threshold": 256 << 20}
TUNING = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _ALLOCATOR.items()),
    "R_GC_MEM_GROW": "3",
    "R_VSIZE": "256M",
    # Its threads wait for each other, which takes ten times as long while another core is busy, as in verifying.
    "OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1"),
}
_LOCALES = {"osx": "en_US.UTF-8", "win": "C"}


def _system() -> str:
    return this_platform().partition("-")[0]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _r_can_use(path: Path) -> bool:
    """R's launch scripts do not quote their paths, and conda's binaries have room for only so long a one."""
    return _system() == "win" or (
        re.fullmatch(r"[\w./@+-]+", str(path)) is not None and len(os.fsencode(path)) < 180
    )


def scratch_root() -> Path:
    """A temporary folder that R can use."""
    usual = Path(tempfile.gettempdir())
    return usual if _r_can_use(usual) else Path("/tmp")


@dataclass(frozen=True)
class PrivateR:
    """panelproof's own R. Other requirements give another folder, so releases do not disturb each other."""

    home: Path
    cache: Path

    @classmethod
    def locate(cls) -> "PrivateR":
        if chosen := os.environ.get("PANELPROOF_HOME"):
            home = Path(chosen).expanduser().absolute()
            return cls(home, home / "downloads")
        return cls(
            platformdirs.user_data_path("panelproof", False),
            platformdirs.user_cache_path("panelproof", False),
        )

    @property
    def folder(self) -> Path:
        return self.home / f"r-{_digest(str(tested_versions()))}"

    @property
    def plan(self) -> Plan:
        return install_plan(this_platform())

    @property
    def ready_marker(self) -> Path:
        return self.folder / "ready"

    def addition_marker(self, name: str) -> Path:
        """It exists once "compilers", or the package of that name, has been added whole."""
        return self.folder / "env" / f".added-{name}"

    def is_ready(self) -> bool:
        """R's files exist long before it works, so only the marker counts. R cannot be moved from its prefix."""
        return self.ready_marker.is_file() and self.ready_marker.read_text(encoding="utf-8") == str(
            self.prefix()
        )

    def prefix(self) -> Path:
        """The path that R is installed under: through a link, where R cannot use the folder's own."""
        if _r_can_use(self.folder):
            return self.folder / "env"
        links = Path("/tmp") / f"panelproof-{os.getuid()}"
        links.mkdir(mode=0o700, exist_ok=True)
        status = links.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise RUnavailableError(
                f"{links} is not yours alone, so R cannot be run through it. Remove it, or set "
                "PANELPROOF_HOME to a short path without spaces."
            )
        link = links / _digest(str(self.folder))
        with contextlib.suppress(FileExistsError):
            link.symlink_to(self.folder, target_is_directory=True)
        return link / "env"

    def launch(self) -> "Launch":
        prefix, plan = self.prefix(), self.plan
        # Nothing of the user's own R, Python or libraries may reach this one.
        foreign = ("R_", "RPY2_", "PYTHON", "LD_", "DYLD_", "CONDA")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        environment |= {
            "R_HOME": str(prefix / "lib" / "R"),
            "PATH": os.pathsep.join(str(prefix / folder) for folder in plan.path),
            "R_ENVIRON_USER": os.devnull,
            "R_MAKEVARS_USER": os.devnull,
            "R_LIBS_USER": "NULL",
            "R_LIBS_SITE": "NULL",
        }
        return Launch(
            str(prefix / plan.python),
            {**environment, **_common_environment(), **plan.environment},
            private=True,
        )


@dataclass(frozen=True)
class Launch:
    python: str
    environment: dict[str, str]
    private: bool

    @property
    def r_home(self) -> Path:
        return Path(self.environment["R_HOME"])

    @property
    def rscript(self) -> Path:
        return self.r_home / "bin" / ("Rscript.exe" if _system() == "win" else "Rscript")


def _common_environment() -> dict[str, str]:
    return {
        # A profile can change contrasts and other options that decide the numbers.
        "R_PROFILE_USER": os.devnull,
        "LC_ALL": _LOCALES.get(_system(), "C.UTF-8"),
        "LANGUAGE": "en",
        "TZ": "UTC",
        "R_DEFAULT_PACKAGES": "stats,utils,methods",
        # OpenBLAS's idle threads would otherwise spin on the cores that fixest needs.
        "OPENBLAS_THREAD_TIMEOUT": "4",
        # Our R code is vectorised, so compiling it costs each new worker more than it ever saves.
        "R_ENABLE_JIT": "0",
        **TUNING,
    }


def own_r() -> Launch | None:
    """The R that PANELPROOF_R_HOME selects, if it is set."""
    chosen = os.environ.get("PANELPROOF_R_HOME")
    if not chosen:
        return None
    home = Path(chosen).expanduser().absolute()
    if not (home / "library" / "base").is_dir():
        raise RUnavailableError(
            f"PANELPROOF_R_HOME={chosen} is not the home of an R. Set it to what `R RHOME` prints, "
            "or unset it to use panelproof's own R."
        )
    if extras.missing_modules("own-r"):
        raise RUnavailableError(
            f"Your own R needs rpy2. With that R on PATH, install it with: {extras.install_line('own-r')}"
        )
    environment = {**os.environ, **_common_environment(), "R_HOME": str(home), "RPY2_CFFI_MODE": "ABI"}
    environment["PATH"] = os.pathsep.join([str(home / "bin"), os.environ.get("PATH", os.defpath)])
    return Launch(sys.executable, environment, private=False)
