ncclwatch_part(incident
  SOURCES action_rules.cpp store.cpp store_retention.cpp tracker.cpp
  USES model)
