"""Getting this package to a remote runner's workers, however it was installed."""

import atexit
import base64
import hashlib
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions

from tfr_beam.kernels import ahead

PACKAGE = "tfr_beam"
# Workers come with Beam, and never import TensorFlow, which would take each of them minutes to install.
_NOT_FOR_WORKERS = ("apache-beam", "tensorflow", "tensorflow-transform")


def _needs() -> Iterator[str]:
    """What workers need, each at the version that is installed here. An extra counts if it is installed."""
    for need in metadata.requires(PACKAGE) or ():
        name = re.split(r"[^-.\w]", need, maxsplit=1)[0]
        if name not in _NOT_FOR_WORKERS:
            with suppress(metadata.PackageNotFoundError):
                yield f"{name}=={metadata.version(name)}"


def build_wheel(folder: Path) -> Path:
    """Pack the installed package's own files as a wheel. If it has no compiled kernels, they are added."""
    root, version = Path(__file__).parents[1], metadata.version(PACKAGE)
    info = f"{PACKAGE}-{version}.dist-info"
    needs = [f"Requires-Dist: {need}\n" for need in _needs()]
    sources = sorted(path for path in root.rglob("*") if path.is_file() and path.parent.name != "__pycache__")
    files = {path.relative_to(root.parent).as_posix(): path.read_bytes() for path in sources}
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):  # Numba cannot compile for another system.
        ahead.compile_into(compiled := folder / "compiled")
        files |= {f"{PACKAGE}/kernels/compiled/{path.name}": path.read_bytes() for path in compiled.iterdir()}
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {version}\n{''.join(needs)}".encode()
    )
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: {PACKAGE}\nRoot-Is-Purelib: true\nTag: py3-none-any\n".encode()
    )
    record = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for name, data in files.items()
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = folder / f"{PACKAGE}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def stage_package(options: PipelineOptions) -> None:
    """Have a remote runner install this copy of tfr_beam on its workers, unless a container image is named.

    The jobs and the YAML transforms call this themselves. Call it for your own pipeline before it runs on
    Dataflow or a cluster.
    """
    setup = options.view_as(SetupOptions)
    packages = list(setup.extra_packages or ())
    if options.view_as(WorkerOptions).sdk_container_image or any(
        Path(p).name.startswith(f"{PACKAGE}-") for p in packages
    ):
        return
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    setup.extra_packages = [*packages, str(build_wheel(Path(folder)))]
