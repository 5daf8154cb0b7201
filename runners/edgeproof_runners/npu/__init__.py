"""A phone's NPU: the vendor's compiler and emulator, which the user installs."""
