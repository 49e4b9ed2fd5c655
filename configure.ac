# SPDX-License-Identifier: BSD-3-Clause

AC_PREREQ([2.69])
AC_INIT([Laneway], [0.2.0])
AC_CONFIG_SRCDIR([src/ucp/exports.map])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIRS([config/aux config])
AC_CONFIG_HEADERS([build_config.h])

# Outside the loader's path, so that an install never shadows the system's UCX by accident.
AC_PREFIX_DEFAULT([/opt/laneway])

AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

# Only tests are in C++, and they gain nothing from being optimised.
: "${CXXFLAGS=-O0 -g1}"

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

LANEWAY_COMPILER
LANEWAY_LINKER
LANEWAY_LAYOUT
LANEWAY_NUMA
LANEWAY_VERBS
LANEWAY_CUDA
LANEWAY_VALGRIND
LANEWAY_MPI
LANEWAY_GTEST

# The versions of the interfaces, which are what build systems test.
AC_SUBST([UCX_VERSION], [1.22.0])
AC_SUBST([UCC_VERSION], [1.8.0])

AC_CONFIG_FILES([Makefile
    modulefiles/laneway/]AC_PACKAGE_VERSION[:config/modulefile.in
    ucx.pc:config/ucx.pc.in
    ucc.pc:config/ucc.pc.in
    ucx-config.cmake:config/config.cmake.in
    ucc-config.cmake:config/config.cmake.in
    ucx-config-version.cmake:config/config-version.cmake.in
    ucc-config-version.cmake:config/config-version.cmake.in])
AC_OUTPUT
