set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

if(NOT CMAKE_BUILD_TYPE)
  # Full debug information doubles the time that Asio and Beast take to compile.
  add_compile_options(-O2 -g1)
endif()

# ncclwatch_cold(TARGET...) is for code whose speed nobody waits for. It compiles faster.
function(ncclwatch_cold)
  if(NOT CMAKE_BUILD_TYPE)
    set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -O1)
  endif()
endfunction()

# Designated initialisers that leave defaults out are the house style.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
