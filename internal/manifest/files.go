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
	// Kustomized are the folders that have a kustomization. Their other files are read as they are.
	Kustomized []string
	// OtherFiles are the files of a directory that hold no Kubernetes object.
	OtherFiles []OtherFile
}

// OtherFile is a YAML or JSON file that is no manifest.
type OtherFile struct {
	Name string
	// MentionsPools says that it has words of Gardener's or MCM's objects.
	MentionsPools bool
}

// kustomizations are the names under which Kustomize looks for its file.
var kustomizations = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

type fileReader struct {
	Options
	documentReader
	// seen holds the real paths of what has been read. Through links, a directory can contain itself.
	seen                   map[string]bool
	subfolders, kustomized []string
}

// ReadAll reads files, the manifests in directories, and standard input.
func ReadAll(paths []string, o Options) (Input, error) {
	r := &fileReader{Options: o, seen: map[string]bool{}}
	for _, path := range o.Except {
		r.firstVisit(path)
	}
	for _, path := range paths {
		if err := r.readPath(path, false); err != nil {
			return Input{}, err
		}
	}
	objects, err := r.parseAll()
	if err != nil {
		return Input{}, err
	}
	unread := slices.DeleteFunc(r.subfolders, func(dir string) bool { return !r.holdsUnread(dir) })
	return Input{Objects: objects, SkippedFolders: unread, Kustomized: r.kustomized, OtherFiles: r.others}, nil
}

func (r *fileReader) readPath(path string, inFolder bool) error {
	if path == "-" {
		return r.load("stdin", r.Stdin, false)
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
	if isKustomization(path) {
		r.kustomized = append(r.kustomized, filepath.Dir(path))
		return nil
	}
	if info, err := file.Stat(); err == nil && info.Size() > int64(MaxBytes-r.bytes) {
		return fmt.Errorf("%s: %w", path, pastLimit("%d MiB", MaxBytes>>20))
	}
	return r.load(path, file, inFolder)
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
			if err := r.readPath(path, true); err != nil {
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

func isKustomization(path string) bool {
	return slices.Contains(kustomizations, filepath.Base(path))
}

func isManifest(path string) bool {
	return isKustomization(path) || slices.Contains(Extensions, strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")))
}
