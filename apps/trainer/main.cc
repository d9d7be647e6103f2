// The `contraflow` program.

#include "commands.h"
#include "system.h"

int main(int argc, char** argv) { return cli::Main(cli::Arguments(argc, argv)); }
