#!/bin/sh
# Some libraries run this tool to learn whether there is a GPU.
case "$*" in
    "" | -L | --list-gpus) echo "GPU 0: tensor-parity emulator" ;;
    *) echo "the emulator's nvidia-smi lacks the options $*" >&2; exit 2 ;;
esac
