import os
import subprocess
import sys
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

# Only the functions that take or return TensorFlow's objects import it, so the workers' image goes without.
# TensorFlow Transform needs tfx-bsl, which has wheels only for these two platforms, and none for Python 3.14.
TENSORFLOW = [
    "tensorflow>=2.21,<2.23",
    "tensorflow-transform>=1.21,<1.22; python_version < '3.14' and ("
    "(sys_platform == 'linux' and platform_machine == 'x86_64')"
    " or (sys_platform == 'darwin' and platform_machine == 'arm64'))",
]


class BuildWithKernels(build_py):
    """Adds the compiled kernels to a wheel. For an editable install, `make kernels` compiles them."""

    def run(self):
        super().run()
        if not self.editable_mode:
            folder = Path(self.build_lib, "tfr_beam/kernels/compiled").resolve()
            subprocess.run(
                [sys.executable, "-m", "tfr_beam.kernels.ahead", folder],
                check=True,
                cwd=Path(__file__).parent,
            )


setup(
    cmdclass={"build_py": BuildWithKernels},
    name="tfr_beam",
    version="0.3.0",
    description="Fast Apache Beam pipelines for TFRecord data",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    # Beam and TensorFlow have no build for 3.15. Pipelines that also use TFX's libraries need 3.13.
    python_requires=">=3.13,<3.15",
    packages=find_packages(include=["tfr_beam", "tfr_beam.*"]),
    package_data={
        "tfr_beam": ["py.typed", "__init__.pyi", "codec/*.pb", "yaml/provider.yaml"],
        "tfr_beam.analysis.report": ["*.html", "*.css", "*.js"],
    },
    install_requires=[
        # We use private parts of Beam and Numba, so their ranges stop at what is tested.
        "apache-beam[gcp]>=2.79,<2.80",
        "backports.zstd>=1,<2; python_version < '3.14'",
        "duckdb>=2.0.1,<2.1",  # We walk its syntax trees, whose form can change.
        "google-cloud-bigquery-storage>=2.40,<3",
        "google-cloud-storage>=3.2,<4",  # For single_shot_download.
        "isal>=1.8,<2",
        "lazy-loader>=0.4,<1",
        "llvmlite>=0.50,<0.51",  # Compiled kernels load only under the version that built them.
        "numba>=0.68,<0.69",
        "numpy>=2,<3",
        "pillow>=12,<14",
        "protobuf>=6.31,<7",
        "pyarrow>=26,<27",
        "tensorflow-metadata>=1.21,<1.22",
        "tqdm>=4.66,<5",
        "zlib-ng>=1,<2",
        *([] if os.environ.get("TFR_BEAM_WITHOUT_TENSORFLOW") else TENSORFLOW),
    ],
    extras_require={"hdfs": ["hdfs>=2.1,<3"], "s3": ["boto3>=1.40,<2"]},
    entry_points={
        "console_scripts": [
            "tfr-beam = tfr_beam.cli.main:main",
            "tfr-read = tfr_beam.cli.main:read_main",
        ]
    },
)
