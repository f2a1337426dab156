package manifest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Extensions are those of the files that are read from a directory.
var Extensions = []string{"json", "yaml", "yml"}

// Options are the settings of ReadAll.
type Options struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Recursive also reads the subfolders of a directory.
	Recursive bool
	// Except names files that are left out when their directory is read.
	Except []string
}

// Input is what ReadAll found.
type Input struct {
	Objects []Object
	// SkippedFolders are the subfolders that hold a manifest which was not read.
	SkippedFolders []string
}

type fileReader struct {
	Options
	documentReader
	// seen holds the real paths of what has been read. Through links, a directory can contain itself.
	seen       map[string]bool
	subfolders []string
}

// ReadAll reads files, the manifests in directories, and standard input.
func ReadAll(paths []string, o Options) (Input, error) {
	r := &fileReader{Options: o, seen: map[string]bool{}}
	for _, path := range o.Except {
		r.firstVisit(path)
	}
	for _, path := range paths {
		if err := r.readPath(path); err != nil {
			return Input{}, err
		}
	}
	objects, err := r.parseAll()
	if err != nil {
		return Input{}, err
	}
	return Input{Objects: objects, SkippedFolders: slices.DeleteFunc(r.subfolders, func(dir string) bool { return !r.holdsUnread(dir) })}, nil
}

func (r *fileReader) readPath(path string) error {
	if path == "-" {
		return r.load("stdin", r.Stdin)
	}
	if isDir(path) {
		return r.readDir(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r.firstVisit(path)
	if info, err := file.Stat(); err == nil && info.Size() > int64(MaxBytes-r.bytes) {
		return fmt.Errorf("%s: %w", path, pastLimit("%d MiB", MaxBytes>>20))
	}
	return r.load(path, file)
}

func (r *fileReader) readDir(dir string) error {
	if !r.firstVisit(dir) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case isDir(path) && !r.Recursive:
			r.subfolders = append(r.subfolders, path)
		case isDir(path) || isManifest(path) && r.firstVisit(path):
			if err := r.readPath(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// holdsUnread also reports true for a directory that cannot be listed, since it may hold anything.
func (r *fileReader) holdsUnread(dir string) bool {
	if r.seen[realPath(dir)+"/"] {
		return false
	}
	// The slash keeps this search apart from reading: a directory that was read can have unread subfolders.
	r.seen[realPath(dir)+"/"] = true
	entries, err := os.ReadDir(dir)
	return err != nil || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		path := filepath.Join(dir, entry.Name())
		if isDir(path) {
			return r.holdsUnread(path)
		}
		return isManifest(path) && !r.seen[realPath(path)]
	})
}

func (r *fileReader) firstVisit(path string) bool {
	path = realPath(path)
	first := !r.seen[path]
	r.seen[path] = true
	return first
}

// realPath leaves the error about a path that does not exist to whoever opens it.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return path
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isManifest(path string) bool {
	return slices.Contains(Extensions, strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")))
}
