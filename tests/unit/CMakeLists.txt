add_subdirectory(sim)
add_subdirectory(diagnose)
add_subdirectory(settings)
add_subdirectory(incident)
