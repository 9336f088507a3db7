#define HINT 1
