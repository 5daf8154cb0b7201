/* The entry point that the NDK's crtbegin_dynamic.o would give, for a build with no NDK.
 * Android's libc takes the kernel's stack, and lists of constructors, of which we have none. */
int main(int, char **);
void __libc_init(void *stack, void *unused, int (*main)(int, char **), void *lists);

static void *empty[] = {(void *)-1, 0};
static void *lists[6] = {empty, empty, empty}; /* Android 14 added three counts. */

__attribute__((used)) static void begin(void *stack) { __libc_init(stack, 0, main, lists); }

#ifdef __aarch64__
__asm__(".globl _start\n_start: mov x29, #0\n mov x30, #0\n mov x0, sp\n b begin");
#else
__asm__(".globl _start\n_start: xor %ebp, %ebp\n mov %rsp, %rdi\n and $-16, %rsp\n call begin");
#endif
