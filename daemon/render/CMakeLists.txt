ncclwatch_part(render
  SOURCES details.cpp places.cpp report.cpp stacks.cpp summary.cpp
          html/markup.cpp html/page.cpp html/stack_cards.cpp html/timeline.cpp html/tracks.cpp
          html/wait_ends.cpp html/wait_map.cpp html/waits.cpp
  USES model)
