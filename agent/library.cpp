#include "agent/library.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <cstring>

#include "agent/dlsym.h"
#include "agent/locks.h"
#include "agent/system.h"

namespace ncclwatch::agent {
namespace {

// `begin` and `end` are those of one segment.
struct LoadedObject {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  int load_order = 0;
};

struct Caller {
  LoadedObject code;
  const Library* library = nullptr;
};

// Both lists only grow, so readers take no lock. The lock is never held across a call to the loader,
// whose own lock a caller may hold.
SpinLock lists_lock;
std::array<Library, kMaxLibraries> libraries;
std::atomic<std::size_t> library_count;
std::array<Caller, 64> callers;
std::atomic<std::size_t> caller_count;

LoadedObject object_at(const void* address) {
  struct Search {
    std::uintptr_t address;
    LoadedObject found;
  } search{reinterpret_cast<std::uintptr_t>(address)};

  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        auto& [wanted, found] = *static_cast<Search*>(data);
        ++found.load_order;
        for (int index = 0; index < object->dlpi_phnum; ++index) {
          const auto& segment = object->dlpi_phdr[index];
          const std::uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD && wanted - begin < segment.p_memsz) {
            found.begin = begin;
            found.end = begin + segment.p_memsz;
            return 1;
          }
        }
        return 0;
      },
      &search);
  return search.found;
}

void* find_real(void* handle, const char* name) {
  void* address = real_dlsym(handle, name);
  return is_agent_address(address) ? nullptr : address;
}

const Library* remember(const Library& found) {
  const Guard guard(lists_lock);
  const std::size_t count = library_count;
  for (std::size_t index = 0; index < count; ++index) {
    if (libraries[index].functions == found.functions) return &libraries[index];
  }
  if (count == libraries.size()) return nullptr;
  libraries[count] = found;
  libraries[count].index = count;
  library_count = count + 1;
  return &libraries[count];
}

const Library* any_loaded_library() {
  if (void* handle = dlopen("libnccl.so.2", RTLD_NOLOAD | RTLD_LAZY)) return library_in(handle);

  const void* code = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        if (!strstr(object->dlpi_name, "/libnccl.") && !strstr(object->dlpi_name, "/librccl.")) return 0;
        *static_cast<const void**>(data) = object->dlpi_phdr;
        return 1;
      },
      static_cast<void*>(&code));
  void* handle = pin_object_at(code);
  return handle != nullptr ? library_in(handle) : nullptr;
}

// The loader looks in the global scope as it was when the caller was loaded, then among the caller's
// own dependencies, which is where Python's extension modules have theirs.
const Library* resolve(const void* caller, const LoadedObject& code) {
  const Library* global = library_in(RTLD_NEXT);
  if (global != nullptr && object_at(global->find(Function::ncclCommDestroy)).load_order < code.load_order) {
    return global;
  }
  void* handle = pin_object_at(caller);
  if (const Library* own = handle != nullptr ? library_in(handle) : nullptr) return own;
  return global != nullptr ? global : any_loaded_library();
}

[[gnu::noinline]] const Library* learn_caller(const void* caller) {
  LoadedObject code = object_at(caller);
  const Library* library = resolve(caller, code);
  dlerror();
  if (code.end == 0) {  // Generated code, which belongs to no object.
    code.begin = reinterpret_cast<std::uintptr_t>(caller);
    code.end = code.begin + 1;
  }
  const Guard guard(lists_lock);
  const std::size_t count = caller_count;
  if (library != nullptr && count < callers.size()) {
    callers[count] = {code, library};
    caller_count = count + 1;
  }
  return library;
}

}  // namespace

const Library* library_in(void* handle) {
  Library found{};
  const void* some_function = nullptr;
  for (std::size_t index = 0; index < kFunctionNames.size(); ++index) {
    found.functions[index] = find_real(handle, kFunctionNames[index]);
    if (found.functions[index] != nullptr) some_function = found.functions[index];
  }
  if (some_function == nullptr) return nullptr;
  pin_object_at(some_function);

  found.size_of = reinterpret_cast<Library::Getter>(find_real(handle, "ncclCommCount"));
  found.rank_of = reinterpret_cast<Library::Getter>(find_real(handle, "ncclCommUserRank"));
  found.device_of = reinterpret_cast<Library::Getter>(find_real(handle, "ncclCommCuDevice"));
  void* get_version = find_real(handle, "ncclGetVersion");
  if (get_version != nullptr) reinterpret_cast<Result (*)(int*)>(get_version)(&found.version);

  Dl_info object{};
  found.path = dladdr(get_version != nullptr ? get_version : some_function, &object) ? object.dli_fname : "";
  found.takes_cuda_streams = strstr(found.path, "librccl") == nullptr;
  return remember(found);
}

const Library* library_of_caller(const void* caller) {
  const auto address = reinterpret_cast<std::uintptr_t>(caller);
  const std::size_t count = caller_count.load(std::memory_order_acquire);
  for (std::size_t index = 0; index < count; ++index) {
    if (address >= callers[index].code.begin && address < callers[index].code.end) {
      return callers[index].library;
    }
  }
  return learn_caller(caller);
}

void* pin_object_at(const void* address) {
  Dl_info info{};
  link_map* object = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return nullptr;
  const bool is_program = object->l_name[0] == '\0';
  return is_program ? nullptr : dlopen(object->l_name, RTLD_NOLOAD | RTLD_LAZY);
}

bool is_agent_address(const void* address) {
  const LoadedObject object = object_at(address);
  return object.end != 0 &&
         object.load_order == object_at(reinterpret_cast<const void*>(&is_agent_address)).load_order;
}

const Library& library_at(std::size_t index) {
  return libraries[index];
}

bool several_libraries() {
  return library_count.load(std::memory_order_relaxed) > 1;
}

}  // namespace ncclwatch::agent
