# Finds the system libraries and gathers them in the target `kf_dependencies`.
function(kf_missing what packages)
  message(FATAL_ERROR "kernfuse needs ${what}. On Debian or Ubuntu:\n"
                      "  sudo apt-get install ${packages}")
endfunction()

find_package(PkgConfig QUIET)
if(NOT PkgConfig_FOUND)
  kf_missing("pkg-config" "pkg-config libjansson-dev libxxhash-dev")
endif()
pkg_check_modules(PLUMBING IMPORTED_TARGET jansson libxxhash)
if(NOT PLUMBING_FOUND)
  kf_missing("jansson and xxHash" "libjansson-dev libxxhash-dev")
endif()
find_package(OpenMP COMPONENTS C)
if(NOT OpenMP_C_FOUND)
  kf_missing("OpenMP" "libomp-dev")
endif()
find_package(Threads REQUIRED)

add_library(kf_dependencies INTERFACE)
set(plumbing PkgConfig::PLUMBING)
set(llvm_linking --link-shared)
if(KF_STATIC)
  # OpenMP stays shared, since PyTorch must have the same threads. Only a program can link Debian's
  # static jansson, so a wheel brings the shared one.
  set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
  set(plumbing $<IF:${is_program},-l:libjansson.a,-ljansson> -l:libxxhash.a)
  set(llvm_linking --link-static)
  set(llvm_parts_for_libfiles orcjit native irreader)
  target_link_options(kf_dependencies INTERFACE LINKER:--exclude-libs,ALL,--gc-sections,--strip-all)
endif()
target_link_libraries(kf_dependencies INTERFACE ${plumbing} OpenMP::OpenMP_C Threads::Threads m
                                                ${CMAKE_DL_LIBS})

if(KF_LLVM)
  find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
  set(llvm_version 0)
  if(LLVM_CONFIG)
    foreach(fact version includedir libfiles)
      execute_process(COMMAND ${LLVM_CONFIG} --${fact} ${llvm_linking} ${llvm_parts_for_${fact}}
                      OUTPUT_VARIABLE llvm_${fact} OUTPUT_STRIP_TRAILING_WHITESPACE)
    endforeach()
  endif()
  # The package with llvm-config comes without the headers.
  if(llvm_version VERSION_LESS 19 OR NOT EXISTS "${llvm_includedir}/llvm-c/Core.h")
    message(WARNING "LLVM 19 or later was not found. kernfuse will run the system's C compiler for "
                    "each kernel, which takes about ten times as long. On Debian or Ubuntu:\n"
                    "  sudo apt-get install llvm-19-dev")
    set(KF_LLVM OFF)
    unset(LLVM_CONFIG CACHE)
  endif()
endif()
if(KF_LLVM)
  target_include_directories(kf_dependencies SYSTEM INTERFACE ${llvm_includedir})
  separate_arguments(llvm_libfiles)
  target_link_libraries(kf_dependencies INTERFACE ${llvm_libfiles})
  if(KF_STATIC)
    pkg_check_modules(PACKERS libzstd zlib)
    if(NOT PACKERS_FOUND)
      kf_missing("zstd and zlib to link LLVM in" "libzstd-dev zlib1g-dev")
    endif()
    target_link_libraries(kf_dependencies INTERFACE -l:libzstd.a z)
  endif()
elseif(KF_STATIC)
  kf_missing("LLVM 19 or later to link it in" "llvm-19-dev libzstd-dev zlib1g-dev")
endif()

# For __cxa_demangle, which reads the names of CUDA kernels.
target_link_libraries(kf_dependencies INTERFACE -l:libstdc++.so.6)
