ncclwatch_part(actions
  SOURCES held_process.cpp hook.cpp kill.cpp process_tree.cpp
  USES model evidence)
