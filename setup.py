"""Maps pipelines/ and transforms/ into the tokenbeam package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

FOLDERS = {
    "tokenbeam": "tokenbeam",
    "tokenbeam.pipelines": "pipelines",
    "tokenbeam.transforms": "transforms",
}

setup(
    package_dir=FOLDERS,
    packages=sorted(
        {*FOLDERS}
        | {f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)}
    ),
    package_data={"tokenbeam": ["py.typed"], "tokenbeam.tools": ["report.html"]},
)
