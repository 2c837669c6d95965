"""The sandbox's file system: system libraries, this Python, its packages and scratch space."""

import site
import sys
import sysconfig
from pathlib import Path

from coterie._internal.limits import MIB

_SYSTEM_PATHS = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64"),
    *("/usr/share/zoneinfo", "/usr/share/tcltk", "/etc/ld.so.cache", "/etc/alternatives"),
)


def build_mount_options(disk_mib: int) -> list[str]:
    """Return bubblewrap's mount and environment options, followed by the `confine.py` command."""
    python_path = _find_base_interpreter()
    library_directories = [str(Path(sys.base_prefix).resolve() / name) for name in ("lib", "lib64")]
    user_packages = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    package_mount_points = {
        directory: f"/packages/{index}"
        for index, directory in enumerate([*user_packages, *site.getsitepackages()])
    }
    environment = {
        "PATH": "/commands:/usr/bin:/bin",
        "HOME": "/tmp",
        "USER": "nobody",
        "LANG": "C.UTF-8",
        "PYTHONPATH": ":".join(package_mount_points.values()),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        # Without /proc, the dynamic loader cannot resolve $ORIGIN for a relocatable Python.
        "LD_ORIGIN_PATH": str(python_path.parent),
        # Each additional malloc arena would reserve 64 MiB of RLIMIT_AS.
        "MALLOC_ARENA_MAX": "1",
    }
    options = ["--ro-bind", str(Path(__file__).with_name("scripts")), "/coterie"]
    for directory, size_mib in (("/tmp", disk_mib), ("/dev/shm", 16)):
        options += _build_mount(
            directory, "--perms", "1777", "--size", str(size_mib * MIB), "--tmpfs"
        )
    for device in ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"):
        options += _build_mount(device, "--dev-bind", device)
    for path in dict.fromkeys([*_SYSTEM_PATHS, *library_directories, str(python_path)]):
        options += _build_mount(path, "--ro-bind-try", path)
    for directory, mount_point in package_mount_points.items():
        options += _build_mount(mount_point, "--ro-bind-try", directory)
    for name in ("python", "python3"):
        options += _build_mount(f"/commands/{name}", "--symlink", str(python_path))
    for name, value in environment.items():
        options += ["--setenv", name, value]
    options += ["--perms", "0777", "--dir", "/tmp/project", "--chdir", "/tmp/project"]
    return [*options, "--remount-ro", "/", str(python_path), "-IS", "/coterie/confine.py"]


def _build_mount(path: str, *mount_options: str) -> list[str]:
    """Create the parent directory explicitly: bubblewrap would make it accessible only to root."""
    return ["--dir", str(Path(path).parent), *mount_options, path]


def _find_base_interpreter() -> Path:
    """A virtual environment has a link to its base interpreter, or with `--copies`, a copy."""
    path = Path(sys.executable).resolve()
    if sys.prefix == sys.base_prefix or path.parent != Path(sys.prefix, "bin").resolve():
        return path
    return Path(sys.base_prefix, "bin", f"python{sysconfig.get_config_var('LDVERSION')}").resolve()
