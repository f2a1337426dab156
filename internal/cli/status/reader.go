package status

import (
	"context"
	"errors"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mcm-driver/mcm-driver/internal/cli/parallel"
	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// namespaceTimeout is how long one of several namespaces may take before the report goes on without it.
const namespaceTimeout = time.Minute

// Reader reads one cluster. It only gets and lists.
type Reader struct {
	Criteria
	Client *cluster.Client
	// Namespace is empty for all. Nodes have none.
	Namespace string
	Selector  labels.Selector
	// Nodes takes the cluster for a target cluster even if it serves Machines, as a Shoot that is also a seed does.
	Nodes bool
	// Volumes reads PersistentVolumes in place of machines. Target then returns the cluster that has a namespace's volumes.
	Volumes bool
	Target  func(namespace string) (cluster.Target, error)
	// TargetNamed says that the user has named a target cluster, and so expects Client to be for a control cluster.
	TargetNamed bool
	// Progress may be nil.
	Progress *terminal.Progress

	isControl bool
}

// Read reads the cluster once. Of several namespaces, those that cannot be read are listed in the report.
func (r *Reader) Read(ctx context.Context) (_ *Report, err error) {
	if !r.Nodes && !r.isControl {
		if r.isControl, err = r.Client.ServesMachines(ctx); err != nil {
			return nil, err
		}
		r.Nodes = !r.isControl
	}
	source, read := FromMachines, r.readMachines
	if r.Volumes {
		source, read = FromVolumes, r.readVolumes
	}
	switch {
	case r.Nodes && r.TargetNamed:
		return nil, errors.New("with --target-kubeconfig, --kubeconfig must name the cluster that has the Machines, and --nodes cannot be used")
	case r.Nodes:
		return r.readTarget(ctx)
	case r.Namespace != "":
		return read(ctx, r.Namespace)
	}
	namespaces, err := r.Client.NamespacesWith(ctx, cluster.MachineDeployments, cluster.MachineSets, cluster.Machines)
	if err != nil {
		return nil, err
	}
	all := newReport(source)
	parallel.Walk(ctx, namespaces, parallel.Options{Timeout: namespaceTimeout, Progress: r.Progress}, read, func(namespace string, report *Report, err error) {
		if err != nil {
			all.Unread = append(all.Unread, Problem{namespace, err.Error()})
		} else {
			all.add(report)
		}
	})
	return all.finish(), nil
}

// readMachines reads the conditions before what they answer, so that an edit in between makes them stale.
func (r *Reader) readMachines(ctx context.Context, namespace string) (_ *Report, err error) {
	f := Fleet{Selector: r.Selector}
	if f.Machines, err = cluster.List[v1alpha1.Machine](ctx, r.Client, cluster.Machines, namespace, r.Selector); err != nil {
		return nil, err
	}
	if f.Sets, err = cluster.List[v1alpha1.MachineSet](ctx, r.Client, cluster.MachineSets, namespace, nil); err != nil {
		return nil, err
	}
	if f.Deployments, err = cluster.List[v1alpha1.MachineDeployment](ctx, r.Client, cluster.MachineDeployments, namespace, nil); err != nil {
		return nil, err
	}
	if f.Classes, err = cluster.List[v1alpha1.MachineClass](ctx, r.Client, cluster.MachineClasses, namespace, nil); err != nil {
		return nil, err
	}
	if f.Control, err = r.readControl(ctx, namespace); err != nil {
		return nil, err
	}
	return f.Judge(r.Criteria), nil
}

func (r *Reader) readControl(ctx context.Context, namespace string) (c Control, err error) {
	c.Namespace = namespace
	switch secret, err := cluster.Find[corev1.Secret](ctx, r.Client, cluster.Secrets, namespace, tags.PolicySecret); {
	case apierrors.IsForbidden(err):
		c.PolicyHidden = true
	case err != nil:
		return c, err
	case secret != nil:
		c.Policy = fleet.PolicyIn(secret)
	}
	c.Driver, err = r.Client.Driver(ctx, namespace)
	return c, err
}

// readTarget reads a cluster whose control cluster is out of reach.
func (r *Reader) readTarget(ctx context.Context) (*Report, error) {
	if r.Volumes {
		s, err := r.readStorage(ctx, r.Client)
		if err != nil {
			return nil, err
		}
		s.PolicyHidden = true
		report := s.Judge(r.Criteria)
		report.Unverified = append(report.Unverified, "whether the driver is still running and not paused by the operator")
		return report, nil
	}
	var nodes []corev1.Node
	err := cluster.Each(ctx, r.Client, cluster.Nodes, "", r.Selector, func(node *corev1.Node) {
		// The list of images is most of a Node.
		node.ManagedFields, node.Status = nil, corev1.NodeStatus{Conditions: node.Status.Conditions}
		nodes = append(nodes, *node)
	})
	if err != nil {
		return nil, err
	}
	return JudgeNodes(nodes, r.Criteria), nil
}

func (r *Reader) readVolumes(ctx context.Context, namespace string) (*Report, error) {
	// Without the flag, a user need not have the right to list classes.
	if r.SkipOtherClouds {
		classes, err := cluster.List[v1alpha1.MachineClass](ctx, r.Client, cluster.MachineClasses, namespace, nil)
		if err != nil {
			return nil, err
		}
		if report := newReport(FromVolumes); report.noteOtherClouds(namespace, classes, r.Criteria) {
			return report.finish(), nil
		}
	}
	target, err := r.Target(namespace)
	if err != nil {
		return nil, err
	}
	if target.Client == nil {
		return nil, errors.New("without a target cluster there are no volumes to read")
	}
	machines, err := cluster.List[v1alpha1.Machine](ctx, r.Client, cluster.Machines, namespace, nil)
	if err != nil {
		return nil, err
	}
	if err := target.Confirm(ctx, machines); err != nil {
		return nil, err
	}
	s, err := r.readStorage(ctx, target.Client)
	if err != nil {
		return nil, err
	}
	if s.Control, err = r.readControl(ctx, namespace); err != nil {
		return nil, err
	}
	return s.Judge(r.Criteria), nil
}

func (r *Reader) readStorage(ctx context.Context, target *cluster.Client) (s Storage, err error) {
	s.Selected = !r.Selector.Empty()
	err = cluster.Each(ctx, target, cluster.PersistentVolumes, "", r.Selector, func(pv *corev1.PersistentVolume) {
		pv.ManagedFields, pv.Spec.NodeAffinity = nil, nil
		s.Volumes = append(s.Volumes, *pv)
	})
	if err != nil {
		return s, err
	}
	err = cluster.Each(ctx, target, cluster.PersistentVolumeClaims, "", nil, func(claim *corev1.PersistentVolumeClaim) {
		claim.ManagedFields = nil
		s.Claims = append(s.Claims, *claim)
	})
	return s, err
}
