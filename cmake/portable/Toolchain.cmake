# Builds with a conda-forge environment alone: its compiler, its old glibc and its libraries.
# scripts/package names the environment in NCCLWATCH_TOOLCHAIN.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NCCLWATCH_TOOLCHAIN)
set(triplet ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${NCCLWATCH_TOOLCHAIN}/bin/${triplet}-gcc)
set(CMAKE_CXX_COMPILER ${NCCLWATCH_TOOLCHAIN}/bin/${triplet}-g++)

set(CMAKE_FIND_ROOT_PATH ${NCCLWATCH_TOOLCHAIN} ${NCCLWATCH_TOOLCHAIN}/${triplet}/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${NCCLWATCH_TOOLCHAIN}/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")

# Debian's compiler makes position-independent programs unasked, and this one does not.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-pie -Wl,--as-needed,-z,relro,-z,now")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-Wl,-z,relro,-z,defs")

# What the daemon and the simulator use of a later glibc.
set(CMAKE_CXX_FLAGS_INIT "-isystem ${CMAKE_CURRENT_LIST_DIR}/include")
