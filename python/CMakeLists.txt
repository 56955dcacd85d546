# What goes into the wheel beside the Python sources: the extension and the command.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  kf_missing("the headers of Python 3.10 or later" "python3-dev")
endif()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
python_add_library(_native MODULE ${native_sources})
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
target_link_libraries(_native PRIVATE kf_core)
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _native LIBRARY DESTINATION kernfuse)

# The judge compiles these with each submission.
install(FILES native/machine.h ../src/user/torch_elements.cuh DESTINATION kernfuse/_judge/stand_in)

if(TARGET kernfuse_cli)
  install(TARGETS kernfuse_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()

if(KF_STATIC)
  file(REAL_PATH ${PLUMBING_jansson_LIBDIR}/libjansson.so jansson_file)
  install(FILES ${jansson_file} DESTINATION kernfuse RENAME libjansson.so.4)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
  string(REGEX MATCH "^[0-9]+" llvm_major ${llvm_version})
  foreach(package llvm-${llvm_major}-dev libjansson-dev libxxhash-dev libzstd-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses
            RENAME ${package})
  endforeach()
endif()
