#include "agent/group.h"

#include <pthread.h>

#include "agent/session.h"

namespace ncclwatch::agent {
namespace {

pthread_key_t groups_key;
pthread_once_t groups_key_once = PTHREAD_ONCE_INIT;
bool groups_key_exists;

void free_groups(void* memory) {
  for (Group& group : std::span(static_cast<Group*>(memory), kGroupsPerThread)) {
    group.calls.release();
    group.host_calls.release();
  }
  free(memory);
  thread_state.groups = nullptr;
}

[[gnu::cold, gnu::noinline]] void make_groups() {
  thread_state.groups = static_cast<Group*>(calloc(kGroupsPerThread, sizeof(Group)));
  if (thread_state.groups == nullptr) return switch_off("it is out of memory");
  pthread_once(&groups_key_once,
               [] { groups_key_exists = pthread_key_create(&groups_key, free_groups) == 0; });
  if (groups_key_exists) pthread_setspecific(groups_key, thread_state.groups);
}

}  // namespace

Group* groups_of_thread() {
  if (thread_state.groups == nullptr) make_groups();
  return thread_state.groups;
}

}  // namespace ncclwatch::agent
