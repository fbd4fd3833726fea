"""Finds the programs of NVIDIA's CUDA toolkit."""

import os
import shutil


def find(name: str) -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", os.defpath), *(f"{each}/bin" for each in toolkits if each)]
    return shutil.which(name, path=os.pathsep.join(folders))
