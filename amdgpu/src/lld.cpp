// LLD has no C interface, so this is one.

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <cstdio>
#include <string>

LLD_HAS_DRIVER(elf)

// Returns 0 on success, 1 on failure, and 2 on a failure after which LLD must not run again.
extern "C" int ordinate_lld_link(const char *const *arguments, size_t count, char *log, size_t log_capacity) {
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  lld::Result result = lld::lldMain({arguments, count}, stream, stream, {{lld::Gnu, &lld::elf::link}});
  std::snprintf(log, log_capacity, "%s", messages.c_str());
  return !result.canRunAgain ? 2 : result.retCode != 0;
}
