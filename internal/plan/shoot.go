package plan

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type shoot struct {
	Spec struct {
		SeedName   string           `json:"seedName"`
		Purpose    string           `json:"purpose"`
		Extensions []shootExtension `json:"extensions"`
		Provider   struct {
			Type    string   `json:"type"`
			Workers []worker `json:"workers"`
		} `json:"provider"`
		SystemComponents struct {
			NodeLocalDNS struct {
				Enabled bool `json:"enabled"`
			} `json:"nodeLocalDNS"`
		} `json:"systemComponents"`
	} `json:"spec"`
	Status struct {
		TechnicalID string `json:"technicalID"`
	} `json:"status"`
}

type shootExtension struct {
	Type           string           `json:"type"`
	Disabled       bool             `json:"disabled"`
	ProviderConfig *json.RawMessage `json:"providerConfig"`
}

func (e *shootExtension) providerConfig() []byte {
	if e.ProviderConfig == nil {
		return nil
	}
	return *e.ProviderConfig
}

type worker struct {
	Name        string         `json:"name"`
	Labels      textMap        `json:"labels"`
	Annotations textMap        `json:"annotations"`
	Taints      []corev1.Taint `json:"taints"`
	Volume      volume         `json:"volume"`
	DataVolumes []volume       `json:"dataVolumes"`
	Machine     struct {
		Architecture string `json:"architecture"`
	} `json:"machine"`
	CRI struct {
		Name              string `json:"name"`
		ContainerRuntimes []struct {
			Type string `json:"type"`
		} `json:"containerRuntimes"`
	} `json:"cri"`
	SystemComponents struct {
		Allow *bool `json:"allow"`
	} `json:"systemComponents"`
	MachineControllerManager struct {
		NodeConditions []string `json:"nodeConditions"`
	} `json:"machineControllerManager"`
}

type volume struct {
	Type string `json:"type"`
	Size string `json:"size"`
}

// workerSet is the workers of one Shoot, from the Shoot itself or from its Worker.
type workerSet struct {
	manifest.Object
	cloudField, cloud string
	list              place
	workers           []worker
	nodeLocalDNS      bool

	shoot shootpolicy.Shoot
	// guessed names the policy's variables that the object does not give.
	guessed []string
	// extension is the Shoot's entry for our Gardener extension, or nil.
	extension *shootExtension
	// misspelt is an entry that was probably meant to be that one, or nil.
	misspelt  *shootExtension
	enrolment enrolment
}

func (s *workerSet) guessTechnicalID() {
	project := "project"
	if s.Kind == kindShoot && s.Namespace != "" {
		project = strings.TrimPrefix(s.Namespace, "garden-")
	}
	s.shoot.TechnicalID, s.guessed = "shoot--"+project+"--"+s.Name, append(s.guessed, "namespace", "project")
}

func (b *builder) addShoot(object manifest.Object) error {
	var s shoot
	if err := object.Decode(&s); err != nil {
		return err
	}
	set := workerSet{
		Object: object, cloudField: "spec.provider.type", cloud: s.Spec.Provider.Type, list: fieldAt("spec.provider.workers"),
		workers: s.Spec.Provider.Workers, nodeLocalDNS: s.Spec.SystemComponents.NodeLocalDNS.Enabled,
		shoot: shootpolicy.Shoot{Name: object.Name, Namespace: object.Namespace, TechnicalID: s.Status.TechnicalID, Seed: s.Spec.SeedName, Purpose: s.Spec.Purpose},
	}
	if s.Status.TechnicalID == "" {
		set.guessTechnicalID()
	}
	if s.Spec.SeedName == "" {
		set.guessed = append(set.guessed, "seed")
	}
	if s.Spec.Purpose == "" {
		set.guessed = append(set.guessed, "purpose")
	}
	// The admission is called only for the Shoots that have the driver.
	if !b.webhook {
		set.enrol(s.Spec.Extensions)
	}
	return b.addWorkers(set)
}

func (b *builder) addWorkers(s workerSet) error {
	problems := misplaced(s.Object, readInWorkers, "the labels or annotations of an entry of "+s.list.path, "the annotations of an entry of "+s.list.path)
	if len(s.workers) == 0 {
		// With "worker:" for "workers:", every tag is misplaced and there is no pool to report that on.
		for _, problem := range problems {
			problem.prefix = s.File + ": " + s.String()
			b.Problems = append(b.Problems, problem)
		}
		return nil
	}
	rules, err := b.cloudAt(s.Object, s.cloudField, s.cloud)
	if err != nil {
		return err
	}
	common := newPool(s.Object, rules)
	common.enrolment = s.enrolment
	operator, owner, err := b.shootOperator(&common, s, rules)
	if err != nil {
		return err
	}
	ofShoot := slices.Concat(common.Problems, slices.DeleteFunc(slices.Clone(problems), func(p Problem) bool { return p.place.isInItemOf(s.list) }))

	for i, w := range s.workers {
		pool, at := common, s.list.item(i)
		pool.Worker, pool.Notes = w.Name, slices.Clone(common.Notes)
		pool.Problems = slices.DeleteFunc(slices.Clone(problems), func(p Problem) bool { return !p.place.isWithin(at) })
		if i == 0 {
			pool.ofObject, pool.Problems = ofShoot, append(pool.Problems, ofShoot...)
		}
		generated, request := s.read(&pool, at, w, rules, operator.Policy)
		volumes := len(b.Volumes)
		if err := b.plan(&pool, rules, request, generated.Class, operator); err != nil {
			return err
		}
		pool.Entries = generated.attribute(pool.Entries)
		attributeToOwner(pool.Entries, owner)
		if s.enrolment == disabled {
			pool.deactivate()
		}
		if len(b.Volumes) > volumes {
			attributeToOwner(b.Volumes[volumes].Entries, owner)
		}
		if err := b.keep(&b.Pools, pool); err != nil {
			return err
		}
	}
	if s.enrolment != 0 {
		b.judgeEnrolment(s, b.Pools[len(b.Pools)-len(s.workers):])
	}
	return nil
}

// read returns the class and the request that Gardener makes of a worker, and adds the worker's settings and problems to its pool.
func (s *workerSet) read(pool *Pool, at place, w worker, rules *tags.Rules, policy *tags.Policy) (generatedClass, tags.Request) {
	t, problems := readTemplate(at, w.Labels, w.Annotations, w.Taints)
	pool.Problems = append(pool.Problems, problems...)
	checkNodeConditions(pool, at.field("machineControllerManager"), strings.Join(w.MachineControllerManager.NodeConditions, ","))
	request := tags.Read(t.labels, t.annotations)
	request.Pool = w.Name
	t.check(pool, request)
	t.planSettings(pool, policy, w.unfitOn(rules.Provider))
	users, gardeners := admit(pool, t, request.Entries), gardenerLabels(w, s.nodeLocalDNS)
	if s.Kind == kindWorker {
		gardeners = takeGardenersLabels(gardeners, users)
	}
	return generateClass(rules, s.Name, s.shoot.TechnicalID, gardeners, users), request
}
