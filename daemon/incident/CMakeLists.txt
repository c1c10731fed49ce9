ncclwatch_part(incident
  SOURCES store.cpp tracker.cpp
  USES model)
