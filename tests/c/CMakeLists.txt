# Each test_*.c is a cmocka program, and each tool_*.c a longer sweep that is run by hand.
# The other sources here are shared by all of them.
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  kf_missing("cmocka" "libcmocka-dev")
endif()

file(GLOB support CONFIGURE_DEPENDS *.c)
file(GLOB programs CONFIGURE_DEPENDS test_*.c tool_*.c)
list(REMOVE_ITEM support ${programs})
add_library(kf_test_support STATIC ${support} $<TARGET_OBJECTS:kf_core>)
target_include_directories(kf_test_support PUBLIC $<TARGET_PROPERTY:kf_core,INCLUDE_DIRECTORIES>)
target_compile_definitions(kf_test_support PUBLIC $<TARGET_PROPERTY:kf_core,COMPILE_DEFINITIONS>
                                                  SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(kf_test_support PUBLIC kf_dependencies PkgConfig::CMOCKA)

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kf_test_support)
  if(name MATCHES "^test_")
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
                         "KERNFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
  endif()
endforeach()

# The stand-in for NVIDIA's driver. A program that links it finds it under the driver's name.
add_library(cuda_stand_in SHARED stand_in/libcuda.c stand_in/work.c)
target_link_libraries(cuda_stand_in PRIVATE kf_test_support)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                               LIBRARY_OUTPUT_DIRECTORY stand_in)
target_link_libraries(test_cuda PRIVATE cuda_stand_in)

set_property(TEST test_lifetime APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
target_link_options(test_starvation PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=strdup)
