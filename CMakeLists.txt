cmake_minimum_required(VERSION 3.22)
project(kernfuse VERSION 0.1.0 LANGUAGES C)

option(KF_LLVM "Generate CPU code with LLVM if it is found, rather than with the C compiler" ON)
option(KF_STATIC "Link LLVM, jansson and xxHash in, so that the result runs without them" OFF)
option(KF_TESTS "Build the C tests and the developers' tools" OFF)
option(KF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KF_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The reference evaluator must round after every operation, so nothing is contracted.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers -ffp-contract=off)
if(KF_WERROR)
  add_compile_options(-Werror)
endif()
if(KF_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cli/[^/]*$")
if(NOT KF_LLVM)
  list(FILTER sources EXCLUDE REGEX "/load_llvm.c$")
endif()

# The command, the tests and the Python extension link these objects; users link `kernfuse`.
add_library(kf_core OBJECT ${sources})
target_include_directories(kf_core PUBLIC include src)
target_compile_definitions(kf_core PUBLIC _GNU_SOURCE KF_VERSION="${PROJECT_VERSION}"
                                          KF_HAVE_LLVM=$<BOOL:${KF_LLVM}>)
target_link_libraries(kf_core PUBLIC kf_dependencies)
file(GLOB embedded src/user/*.cuh)
set_source_files_properties(src/user/nvcc.c PROPERTIES OBJECT_DEPENDS "${embedded}")

file(GLOB host_texts src/export/hosts/*.txt)
set_source_files_properties(src/export/hosts.c PROPERTIES OBJECT_DEPENDS "${host_texts}")

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
if(cli_sources)
  add_executable(kernfuse_cli ${cli_sources})
  set_target_properties(kernfuse_cli PROPERTIES OUTPUT_NAME kernfuse)
  target_link_libraries(kernfuse_cli PRIVATE kf_core)
endif()

if(SKBUILD)
  add_subdirectory(python)
else()
  add_library(kernfuse SHARED)
  target_link_libraries(kernfuse PRIVATE kf_core)
  target_include_directories(kernfuse INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(kernfuse PROPERTIES SOVERSION 0 PUBLIC_HEADER include/kernfuse.h)
  # GCC exports a function that is cloned for several CPUs, whatever its visibility.
  target_link_options(kernfuse PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  include(cmake/install.cmake)
endif()

if(KF_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
