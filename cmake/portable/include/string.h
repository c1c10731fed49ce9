// glibc has sigabbrev_np only from 2.32. It replaced this table, which later releases keep for old programs.
#pragma once

#include_next <string.h>

extern "C" const char* const sys_sigabbrev[];

inline const char* sigabbrev_np(int number) {
  constexpr int kLastSignal = 64;
  return number >= 0 && number <= kLastSignal ? sys_sigabbrev[number] : nullptr;
}
