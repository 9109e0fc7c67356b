/* Preloaded into a program, disturbs it as these variables say:
 *   KILL_AT=N       kills it just before its Nth change to a file or folder
 *   FULL_FROM=N     from its Nth change on, whatever needs space fails with ENOSPC
 *   CLOCK_AHEAD=N   puts its wall clock N seconds ahead
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name, ...) ((long (*)())dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

/* Counts one change, and says whether the disk is full. */
static int change(void) {
  static atomic_int changes;
  int count = ++changes;
  if (count == setting("KILL_AT")) kill(getpid(), SIGKILL);
  if (!setting("FULL_FROM") || count < setting("FULL_FROM")) return 0;
  errno = ENOSPC;
  return 1;
}

int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return flags & O_CREAT && change() ? -1 : REAL(open64, path, flags, mode);
}

ssize_t write(int file, const void *bytes, size_t count) {
  struct stat status;
  int is_regular = file > 2 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink;
  return is_regular && change() ? -1 : REAL(write, file, bytes, count);
}

int mkdir(const char *path, mode_t mode) { return change() ? -1 : REAL(mkdir, path, mode); }
int rename(const char *from, const char *to) { return change() ? -1 : REAL(rename, from, to); }
int unlink(const char *path) { return change(), REAL(unlink, path); }

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = REAL(clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += setting("CLOCK_AHEAD");
  return result;
}
