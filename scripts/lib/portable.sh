# shellcheck shell=bash
# Builds that run on an old glibc. `scripts/setup package` installs their two toolchains.

# configure_portable TOOLCHAIN [CMAKE_OPTION...] configures $BUILD with the toolchain `agent` or `programs`.
configure_portable() {
  configure --toolchain "$PWD/cmake/portable/Toolchain.cmake" \
    -DNCCLWATCH_TOOLCHAIN="$CACHE/portable/$1" \
    -DNCCLWATCH_CUDA_INCLUDE="$CACHE/wheels/cuda/nvidia/cu13/include" \
    -DNCCLWATCH_NCCL_INCLUDE="$CACHE/wheels/nccl/nvidia/nccl/include" "${@:2}" >/dev/null
}

# install_component COMPONENT TREE
install_component() {
  cmake --install "$BUILD" --component "$1" --prefix "$2" >/dev/null
}

# check_glibc VERSION FILE...
check_glibc() {
  "$CACHE/portable/tools/bin/python" -B deploy/packaging/check_glibc.py "$@"
}

# add_agent TREE [TARGET...] builds the agent for glibc 2.17, which old containers have.
add_agent() {
  local BUILD=$BUILD/portable/agent agent=$1/lib/libncclwatch.so
  say "Building the agent for glibc 2.17"
  configure_portable agent -DNCCLWATCH_DAEMON=OFF
  build --target product "${@:2}"
  install_component agent "$1"
  strip --strip-debug "$agent" # Its symbols name its frames in a rank's stack.
  patchelf --remove-rpath "$agent"
  chmod 644 "$agent"
  check_glibc 2.17 "$agent"
}

# add_programs TREE SERVICE_TREE BUILD_TYPE builds the rest for glibc 2.28, and bundles its libraries.
add_programs() {
  local BUILD=$BUILD/portable/programs${3:+-$3}
  say "Building the programs for glibc 2.28"
  configure_portable programs -DNCCLWATCH_DAEMON=ON -DCMAKE_BUILD_TYPE="$3"
  build --target programs
  install_component programs "$1"
  install_component service "$2"
  "$CACHE/portable/tools/bin/python" -B deploy/packaging/bundle.py "$1" "$CACHE/portable/programs"
  check_glibc 2.28 "$1"/bin/* "$1"/lib/ncclwatch/*
}

# add_py_spy TREE puts it where the daemon looks last, so that one on PATH wins.
add_py_spy() {
  local wheel=$CACHE/portable/py-spy licenses=$1/share/doc/ncclwatch/licenses/py-spy
  install -D "$wheel/bin/py-spy" "$1/lib/ncclwatch/py-spy"
  install -D --mode 644 --target-directory "$licenses" "$wheel"/*.dist-info/{licenses,sboms}/*
  check_glibc 2.28 "$1/lib/ncclwatch/py-spy"
}
