package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"syscall"

	"github.com/rocedisk/rocedisk/client"
	"github.com/rocedisk/rocedisk/server"
	"github.com/rocedisk/rocedisk/server/api"
)

func Example() {
	memory, err := server.Listen(server.Config{Addr: "127.0.0.1:0", Regions: []api.RegionSpec{{Name: "disk", Size: 1 << 20}}})
	if err != nil {
		log.Fatal(err)
	}
	defer memory.Close()

	disk, err := client.Attach(context.Background(), memory.Addr().String(), client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer disk.Close()
	if _, err := disk.WriteAt([]byte("remote"), 4096); err != nil {
		log.Fatal(err)
	}

	// Refuse one request. The next goes over a new queue pair.
	if _, err := memory.AddFault("disk", api.FaultSpec{Kind: api.FaultRevoke, Count: 1}); err != nil {
		log.Fatal(err)
	}
	data := make([]byte, 6)
	_, err = disk.ReadAt(data, 4096)
	fmt.Println(errors.Is(err, syscall.EIO), err)
	_, err = disk.ReadAt(data, 4096)
	fmt.Println(string(data), err)
	// Output:
	// true read 4096+6: remote access error: the range is revoked (REM_ACCESS_ERR)
	// remote <nil>
}
