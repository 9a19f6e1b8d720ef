// Whether two waiting threads came by the same calls.

// The bytes of the addresses in `print_calls`, or of the places that they stand for.
struct Calls { char text[8192]; };

static Calls addresses_of(const Frame *frame) {
    Calls calls = {};
    FILE *const text = fmemopen(calls.text, sizeof calls.text - 1, "w");
    print_calls(text, frame);
    fclose(text);
    return calls;
}

// The files and lines, with those of inlined calls. Without `addr2line` there are none.
static const char *places_of(const Frame *frame) {
    struct Known { Calls addresses, places; const Known *next; };
    static const Known *known;
    const Calls addresses = addresses_of(frame);
    for (const Known *one = known; one; one = one->next) {
        if (strcmp(one->addresses.text, addresses.text) == 0) return one->places.text;
    }
    char *command;
    asprintf(&command, "addr2line --inlines --basenames -e /proc/%d/exe %s 2> /dev/null < /dev/null", getpid(), addresses.text);
    Known *const found = new Known{addresses, {}, known};
    if (FILE *const output = popen(command, "r")) {
        FILE *const text = fmemopen(found->places.text, sizeof found->places.text - 1, "w");
        for (char line[1024]; fgets(line, sizeof line, output);) {
            if (char *const remark = strstr(line, " (discriminator")) strcpy(remark, "\n");
            fputs(line, text);
        }
        fclose(text);
        pclose(output);
    }
    free(command);
    return (known = found)->places.text;
}

static bool have_same_addresses(const Frame *a, const Frame *b) {
    for (; a && b; a = a->caller, b = b->caller) {
        if (a->returns_to != b->returns_to) return false;
    }
    return a == b;
}

// The compiler may copy a call, so only the source can tell that two are different.
static bool have_same_calls(const Frame *a, const Frame *b) {
    return have_same_addresses(a, b) || strcmp(places_of(a), places_of(b)) == 0;
}
