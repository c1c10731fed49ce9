#include "daemon/evidence/unwind/lines.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <memory>

#include "lib/base/text.h"

namespace ncclwatch::evidence {
namespace {

constexpr std::size_t kMaxTextBytes = 200;

// Debug information can name further files, which libdw would open with our rights.
class NoNewFiles {
 public:
  NoNewFiles() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit none{0, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
  }
  ~NoNewFiles() { setrlimit(RLIMIT_NOFILE, &before_); }
  NoNewFiles(const NoNewFiles&) = delete;
  NoNewFiles& operator=(const NoNewFiles&) = delete;

 private:
  rlimit before_{};
};

// The innermost, which may have been inlined. Null if there is none.
const char* function_at(Dwarf_Die& unit, Dwarf_Addr address) {
  Dwarf_Die* scopes = nullptr;
  const int count = dwarf_getscopes(&unit, address, &scopes);
  const std::unique_ptr<Dwarf_Die, decltype(&free)> owner(scopes, free);
  for (int index = 0; index < count; ++index) {
    const int tag = dwarf_tag(&scopes[index]);
    if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) return dwarf_diename(&scopes[index]);
  }
  return nullptr;
}

// It tries every unit, since Clang writes no index of their addresses.
void read_debug_information(Dwfl_Module* module, Dwarf_Addr address, model::SourceLine& line) {
  Dwarf_Addr bias = 0;
  Dwarf_Die* unit = dwfl_module_nextcu(module, nullptr, &bias);
  while (unit != nullptr && dwarf_haspc(unit, address - bias) <= 0)
    unit = dwfl_module_nextcu(module, unit, &bias);
  Dwarf_Line* found = unit != nullptr ? dwarf_getsrc_die(unit, address - bias) : nullptr;
  const char* file = found != nullptr ? dwarf_linesrc(found, nullptr, nullptr) : nullptr;
  if (file == nullptr || dwarf_lineno(found, &line.line) != 0 || line.line == 0) return;
  Dwarf_Attribute attribute;
  const char* folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
  line.file = (Path(folder != nullptr ? folder : "") / file).lexically_normal();
  if (const char* function = function_at(*unit, address - bias)) line.function = function;
}

void resolve(Descriptor elf, model::SourceLine& line) {
  static constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = [](Dwfl_Module*, void**, const char*,
                                                                  Dwarf_Addr, const char*, const char*,
                                                                  GElf_Word, char**) { return -1; }};
  const NoNewFiles guard;
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> dwfl(dwfl_begin(&kCallbacks), dwfl_end);
  Dwfl_Module* module = dwfl_report_elf(dwfl.get(), "", "", elf.get(), 0, true);
  if (module == nullptr) return;
  elf.release();
  dwfl_report_end(dwfl.get(), nullptr, nullptr);

  const Dwarf_Addr call = line.offset - 1;  // What follows a call may belong to the next line.
  GElf_Off within = 0;
  GElf_Sym symbol{};
  const char* name = dwfl_module_addrinfo(module, call, &within, &symbol, nullptr, nullptr, nullptr);
  if (name != nullptr && within < symbol.st_size)
    line.function = std::string_view(name).starts_with("_Z") ? boost::core::demangle(name) : name;
  read_debug_information(module, call, line);
}

// Python ends a line at "\n", "\r\n" or "\r".
std::string_view line_in(std::string_view source, int number) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  for (; number > 1; --number) {
    const std::size_t end = source.find_first_of("\r\n");
    if (end == source.npos) return "";
    source.remove_prefix(end + (source.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  return source.substr(0, source.find_first_of("\r\n"));
}

std::string tidied(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\f"), bytes.size()));
  bytes = bytes.substr(0, bytes.find_last_not_of(" \t") + 1);
  std::string text = valid_utf8(bytes);
  if (text.size() != bytes.size()) {  // Then it is most likely Latin-1.
    std::u32string points;
    for (const unsigned char byte : bytes.substr(0, kMaxTextBytes + 1)) points += byte;
    text = boost::locale::conv::utf_to_utf<char>(points);
  }
  std::ranges::replace(text, '\t', ' ');
  return text.size() > kMaxTextBytes ? valid_utf8(text.substr(0, kMaxTextBytes)) + "..." : text;
}

}  // namespace

void complete_line(const UsersFiles& files, model::SourceLine& line) {
  if (Descriptor elf = line.offset != 0 ? files.open(line.file) : Descriptor()) resolve(std::move(elf), line);
  const Descriptor file = line.line > 0 ? files.open(line.file) : Descriptor();
  if (!file) return;
  const auto source = read_file(path_of(file));
  if (source) line.text = tidied(line_in(*source, line.line));
}

}  // namespace ncclwatch::evidence
