ncclwatch_part(render
  SOURCES details.cpp stacks.cpp summary.cpp
  USES model)
