# Finds the system libraries and gathers them in the target `kf_dependencies`.
function(kf_missing what)
  message(FATAL_ERROR "kernfuse needs ${what}. On Debian or Ubuntu: scripts/setup build llvm test")
endfunction()

find_package(PkgConfig QUIET)
if(NOT PkgConfig_FOUND)
  kf_missing("pkg-config")
endif()
pkg_check_modules(PLUMBING IMPORTED_TARGET jansson libxxhash)
if(NOT PLUMBING_FOUND)
  kf_missing("jansson and xxHash (libjansson-dev, libxxhash-dev)")
endif()
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

add_library(kf_dependencies INTERFACE)
target_link_libraries(kf_dependencies INTERFACE PkgConfig::PLUMBING OpenMP::OpenMP_C
                                                Threads::Threads m ${CMAKE_DL_LIBS})

if(KF_LLVM)
  find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
  set(llvm_version 0)
  if(LLVM_CONFIG)
    foreach(fact version includedir libfiles)
      execute_process(COMMAND ${LLVM_CONFIG} --link-shared --${fact} OUTPUT_VARIABLE llvm_${fact}
                      OUTPUT_STRIP_TRAILING_WHITESPACE)
    endforeach()
  endif()
  if(llvm_version VERSION_LESS 19)
    message(WARNING "LLVM 19 or later (llvm-19-dev) was not found. kernfuse will run the system's "
                    "C compiler for each kernel, which takes about ten times as long.")
    set(KF_LLVM OFF)
    unset(LLVM_CONFIG CACHE)
  endif()
endif()
if(KF_LLVM)
  target_include_directories(kf_dependencies SYSTEM INTERFACE ${llvm_includedir})
  target_link_libraries(kf_dependencies INTERFACE ${llvm_libfiles})
endif()

# For __cxa_demangle, which reads the names of CUDA kernels.
target_link_libraries(kf_dependencies INTERFACE -l:libstdc++.so.6)
