// Each failure has its code and names its cause, and a session runs on another's memory.
#include <assert.h>
#include <ordinate_c.h>
#include <string.h>

#define FAILS(call, code, cause) assert((call) == ORDINATE_STATUS_##code && strstr(ordinate_last_error(), cause))
#define WORKS(call) assert((call) == ORDINATE_STATUS_OK)
#define HEAD "ordinate 1\nparam N: 1..=9\ninput x: i32[N]\noutput y: i32[N]\ndim i: N\n"

int main(void) {
    OrdinateDevice *device;
    OrdinateExecutable *executable;
    OrdinateSession *first, *second;
    FAILS(ordinate_device_open("abacus", 0, &device), BAD_ARGUMENT, "unknown device `abacus`");
    FAILS(ordinate_device_open("cuda", 99, &device), NO_DEVICE, "cuda is not available");
    FAILS(ordinate_compile(NULL, "gfx942", &executable), BAD_ARGUMENT, "`program` is null");
    FAILS(ordinate_compile("\xff", "gfx942", &executable), BAD_ARGUMENT, "not UTF-8");
    FAILS(ordinate_compile(HEAD, "gfx9", &executable), BAD_ARGUMENT, "unknown target `gfx9`");
    FAILS(ordinate_compile(HEAD "copy z[i] -> y[i]", "gfx942", &executable), INVALID_PROGRAM, "line 6");
    FAILS(ordinate_compile(HEAD "copy x[i + 1] -> y[i]", "gfx942", &executable), REFUTED, "bounds");
    FAILS(ordinate_executable_load("nowhere", &executable), BAD_ARGUMENT, "nowhere");
    assert(!device && !executable);

    WORKS(ordinate_device_open("emulator", 0, &device));
    WORKS(ordinate_compile(HEAD "copy x[N - 1 - i] -> y[i]", "gfx1100", &executable));
    assert(strstr(ordinate_executable_manifest(executable), "gfx1100"));
    OrdinateSize size = {"N", 10};
    FAILS(ordinate_session_create(device, executable, &size, 1, NULL, 0, &first), BAD_ARGUMENT, "`N` is 10");
    size.value = 3;
    WORKS(ordinate_session_create(device, executable, &size, 1, NULL, 0, &first));
    OrdinateBuffer shared = {"x", NULL};
    WORKS(ordinate_session_address(first, "y", &shared.address));
    WORKS(ordinate_session_create(device, executable, &size, 1, &shared, 1, &second));
    ordinate_executable_free(executable);
    ordinate_device_free(device);

    int x[3] = {1, 2, 3}, y[3];
    FAILS(ordinate_session_write(first, "x", x, 8), BAD_ARGUMENT, "holds 12 bytes");
    FAILS(ordinate_session_read(first, "y", y, 8), BAD_ARGUMENT, "holds 12 bytes");
    FAILS(ordinate_session_bind(first, &shared, 1), BAD_ARGUMENT, "overlap");
    WORKS(ordinate_session_write(first, "x", x, sizeof x));
    WORKS(ordinate_session_launch(first, NULL));
    WORKS(ordinate_session_launch(second, NULL));
    WORKS(ordinate_session_read(second, "y", y, sizeof y));
    assert(!memcmp(x, y, sizeof x));
    ordinate_session_free(first);
    FAILS(ordinate_session_launch(second, NULL), FAULT, "");
    ordinate_session_free(second);
    ordinate_session_free(NULL);
}
