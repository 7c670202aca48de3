"""Where zig keeps what it has compiled."""

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path


def zig_environment() -> dict[str, str]:
    """This process's environment, with a cache that can be written even if the home folder cannot."""
    folder = _usual_folder()
    if folder is None or not _is_writable(folder):
        folder = _temporary_folder()
    return {"ZIG_LOCAL_CACHE_DIR": str(folder), **os.environ, "ZIG_GLOBAL_CACHE_DIR": str(folder)}


def _usual_folder() -> Path | None:
    """The one that zig itself would choose."""
    if chosen := os.environ.get("ZIG_GLOBAL_CACHE_DIR"):
        return Path(chosen)
    if caches := os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"):
        return Path(caches, "zig")
    if home := os.environ.get("HOME"):
        return Path(home, ".cache", "zig")
    return None


def _is_writable(folder: Path) -> bool:
    """By trying, since permissions do not show a read-only disk or a Windows access list."""
    probe = folder / f"plant2c-{os.urandom(8).hex()}"
    try:
        probe.mkdir(parents=True)
        probe.rmdir()
    except OSError:
        return False
    return True


@cache
def _temporary_folder() -> Path:
    """It outlasts this run if it can be the user's alone. What is cached there is loaded and run."""
    temporary = Path(tempfile.gettempdir())
    if sys.platform == "win32":  # where each user has a temporary folder
        return temporary / "plant2c-zig"
    folder = temporary / f"plant2c-zig-{os.getuid()}"
    try:
        folder.mkdir(mode=0o700)
    except FileExistsError:
        status = folder.lstat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
        if not is_private:
            folder = Path(tempfile.mkdtemp(prefix="plant2c-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
